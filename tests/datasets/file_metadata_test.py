"""A `.tflite`'s own class names, normalisation and sample rate, with a source and without."""

import zipfile

import flatbuffers
import keras
import numpy as np
import pytest
import soundfile
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

from pyiree_tf_support import file_test_utils
from pyiree_tf_support.backends.litert import flatbuffer, metadata
from pyiree_tf_support.datasets import loading, pixel_scaling
from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.datasets.file_metadata import FileMetadata
from pyiree_tf_support.datasets.metadata_facts import OtherSampleRate
from pyiree_tf_support.engine.validation.feeder import Feeder
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.specs import MethodSpecs
from pyiree_tf_support.support.errors import UsageError

COLOURS = ("red", "green", "blue")
LABELS = np.arange(30) % 3
# Each image's own colour is the brightest, but only once the file's means are taken off.
MEAN = (150, 0, 0)
IMAGES = np.tile((50 * np.eye(3)[LABELS] + MEAN).astype(np.uint8)[:, None, None], (1, 2, 2, 1))


def description(mean, std, rate):
  builder = flatbuffers.Builder()

  def table(offsets, numbers=()):
    builder.StartObject(8)
    for slot, offset in offsets.items():
      builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, number in dict(numbers).items():
      builder.PrependUint32Slot(slot, number, 0)  # Its first byte serves as a byte too.
    return builder.EndObject()

  def list_of(item):
    builder.StartVector(4, 1, 4)
    builder.PrependUOffsetTRelative(item)
    return builder.EndVector()

  means, stds = (builder.CreateNumpyVector(np.array(each, np.float32)) for each in (mean, std))
  step = table({1: table({0: means, 1: stds})}, {0: 1})
  audio = table({1: table({}, {0: rate})}, {0: 4})
  takes = table({3: audio, 4: list_of(step)})
  gives = table({6: list_of(table({0: builder.CreateString("labels.txt")}, {2: 2}))})
  graph = table({2: list_of(takes), 3: list_of(gives)})
  builder.Finish(table({3: list_of(graph)}), b"M001")
  return bytes(builder.Output())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
  path = tmp_path_factory.mktemp("source") / "model.keras"
  model = keras.Sequential([keras.Input([2, 2, 3]), keras.layers.GlobalAveragePooling2D()])
  model.save(path)
  path.with_suffix(".tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
  return path


@pytest.fixture
def described(source, tmp_path):
  def write(name="a.tflite", names="red\ngreen\nblue\n", mean=MEAN, std=(50,), content=None):
    model = schema.ModelT.InitFromPackedBuf(source.with_suffix(".tflite").read_bytes())
    entry, buffer = schema.MetadataT(), schema.BufferT()
    entry.name, entry.buffer = "TFLITE_METADATA", len(model.buffers)
    buffer.data = np.frombuffer(content or description(mean, std, 16000), np.uint8)
    model.metadata.append(entry)
    model.buffers.append(buffer)
    path = tmp_path / name
    path.write_bytes(flatbuffer.packed(model))
    if names is not None:
      with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", names)
    return path

  return write


@pytest.fixture
def photos(tmp_path):
  for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
    (tmp_path / "photos" / COLOURS[label]).mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(tmp_path / "photos" / COLOURS[label] / f"{number}.png")
  return tmp_path / "photos"


def accuracy(report):
  (outcome,) = report.outcomes.values()
  (figures,) = outcome.metrics.values()
  return figures["accuracy"]


def has(lines, words):
  return any(words in line for line in lines)


def test_all_three_parts_are_read(described):
  path = described(names="\ufeffred\r\ngreen \r\nblue\r\n\r\n")
  scaling = pixel_scaling.stated((0, 255), MEAN, 50)
  assert metadata.read(path, "a") == FileMetadata("a", [], COLOURS, scaling, 16000, [])


@pytest.mark.parametrize(
  ("options", "flaw"),
  [
    ({"names": None}, "missing or damaged"),
    ({"names": "a\nb\nc\nd"}, "names 4 classes"),
    ({"names": "a\n" * (8 << 20) + "a"}, "over 16,777,216 bytes"),
    ({"std": (0,)}, "may be zero"),
    ({"mean": (1, 2, 3, 4)}, "normalises 4 channels"),
    ({"mean": (np.nan,)}, "finite"),
  ],
  ids=lambda value: str(value)[:20],
)
def test_a_flawed_part_costs_no_other(described, options, flaw):
  found = metadata.read(described(**options), "a")
  assert has(found.flaws, flaw)
  assert bool(found.class_names) != bool(found.scaling)


def test_no_damaged_byte_raises(described):
  whole = description(MEAN, (50,), 16000)
  path = described()
  content = path.read_bytes()
  start = content.index(whole)
  for place in range(start, start + len(whole)):
    path.write_bytes(content[:place] + b"\xff" + content[place + 1 :])
    assert metadata.read(path, "a").file == "a"


def test_damaged_metadata_is_only_a_warning(source, described):
  path = described(content=b"no flatbuffer at all")
  report = file_test_utils.validate(path, reference=source.with_suffix(".tflite"), dataset=IMAGES)
  assert has(report.warnings, "Some metadata of a.tflite was not used: it is damaged")


@pytest.mark.parametrize("suffix", [".keras", ".tflite"])
def test_a_folder_needs_no_options(source, described, photos, suffix):
  report = file_test_utils.validate(
    described(), reference=source.with_suffix(suffix), dataset=photos
  )
  assert accuracy(report) == 1
  assert has(report.notes, "numbered by the metadata of a.tflite: blue is 2, green is 1, red is 0")
  assert has(report.notes, "--pixel_range 0,255 --mean 150,0,0 --std 50")
  assert has(report.notes, "starting with 'red', 'green', 'blue'")
  assert not has(report.warnings, "metadata")
  (outcome,) = report.outcomes.values()
  (table,) = outcome.classes.values()
  assert {row["name"] for row in table["rows"]} == set(COLOURS)


@pytest.mark.parametrize(
  ("options", "share", "warning"),
  [
    ({}, 1 / 3, "add --pixel_range 0,255 --mean 150,0,0 --std 50"),
    ({"pixel_range": (0, 255)}, 1 / 3, "contradicts the metadata of a.tflite"),
    ({"pixel_range": (0, 1), "mean": (0.588, 0, 0), "std": 0.196}, 1, None),
  ],
)
def test_bytes_go_in_unchanged_by_default(source, described, options, share, warning):
  report = file_test_utils.validate(
    described(),
    reference=source.with_suffix(".tflite"),
    dataset=IMAGES,
    labels=[COLOURS[label] for label in LABELS],
    **options,
  )
  assert accuracy(report) == pytest.approx(share)
  assert has(report.warnings, warning or "metadata") == bool(warning)


def test_the_reference_is_followed_where_two_files_differ(described, photos):
  other = described("b.tflite", names="red\nblue\ngreen", mean=(0,))
  report = file_test_utils.validate(other, reference=described(), dataset=photos)
  assert accuracy(report) == 1
  assert has(report.warnings, "class 1 is 'blue' in b.tflite, and 'green' in a.tflite")
  assert has(report.warnings, "b.tflite says --pixel_range 0,255 --mean 0 --std 50")


@pytest.mark.parametrize(
  ("change", "options", "doubt"),
  [
    (
      {"names": "red\nblue\ngreen"},
      {},
      "makes 'blue' class 1, and the reference's makes it class 2",
    ),
    ({"names": "rot\ngruen\nblau"}, {}, None),
    ({"mean": (0,)}, {}, "normalises pixels otherwise"),
    ({"mean": (0,)}, {"pixel_range": (0, 255)}, None),
  ],
)
def test_a_file_whose_metadata_contradicts_the_references_does_not_pass(
  described, photos, change, options, doubt
):
  other = described("b.tflite", **change)
  (outcome,) = file_test_utils.validate(other, photos, reference=described(), **options).values()
  assert outcome.status == ("inconclusive" if doubt else "match")
  assert (doubt or "") in outcome.summary


def test_a_function_never_gets_bytes_both_scaled_and_unchanged(source, described, tmp_path):
  converter = tf.lite.TFLiteConverter.from_keras_model(keras.models.load_model(source))
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.representative_dataset = lambda: [[IMAGES[:1].astype(np.float32) / 200]]
  converter.inference_input_type = tf.uint8
  (tmp_path / "uint8.tflite").write_bytes(converter.convert())
  files = [described(), tmp_path / "uint8.tflite"]
  with pytest.raises(UsageError, match="--pixel_range 0,255 if it took them as they are"):
    file_test_utils.validate(files, IMAGES, expected=lambda x: x.mean((1, 2)), batch_size=1)


def test_a_recording_keeps_its_inputs(source, described, tmp_path):
  plain, saved = source.with_suffix(".tflite"), tmp_path / "saved.npz"
  file_test_utils.validate(described(), reference=plain, dataset=IMAGES, save_expected=saved)
  for file in (plain, described()):
    report = file_test_utils.validate(file, dataset=IMAGES, expected=saved)
    assert not has(report.notes, "normalised")


def test_a_loop_gets_clips_as_they_are_stored(source, described, tmp_path):
  (tmp_path / "clips").mkdir()
  for frames in (1, 2, 3):
    clip = np.tile([0.5, 0.25, -0.5], 4 * frames)
    soundfile.write(tmp_path / "clips" / f"{frames}.wav", clip, 8000)
  seen = set()

  def loop(module, clip):
    seen.add((clip.shape, clip.max()))
    frames = clip.astype(np.float32).reshape(-1, 1, 2, 2, 3)
    return [module.serving_default(frame) for frame in frames][-1]

  options = {"reference": source.with_suffix(".tflite"), "run": loop}
  report = file_test_utils.validate(described(), tmp_path / "clips", **options)
  assert report
  assert seen == {((12,), 0.5), ((24,), 0.5), ((36,), 0.5)}
  assert has(report.warnings, "8,000 Hz, and the metadata of a.tflite says 16,000 Hz")
  file_test_utils.validate(described(), IMAGES[:1], **options)
  assert ((2, 2, 3), 200) in seen


def numbered(names, classes=("Sea lion", "cat", "crane", "crane", "ant"), **options):
  told = []
  own = [FileMetadata("a", class_names=classes)]
  data = np.zeros((len(names), 1))
  _, labels = loading.open_dataset(data, names, [], told.append, metadata=own, **options)
  return list(labels), type(told[-1]).__name__


def test_names_take_the_files_numbers_unless_the_user_chooses_an_order():
  assert numbered(["ant", "sea_lion"]) == ([4, 0], "ClassesNumberedByFile")
  assert numbered(["ant", "cat"], class_order="text") == ([0, 1], "OtherClassOrderStated")
  assert numbered(["n02", "n01"]) == ([1, 0], "NamesNotInFile")
  assert numbered(["1", "0"]) == ([1, 0], "ClassesNumberedByName")
  with pytest.raises(UsageError, match=r"no one class for these class names: crane\. Sorting"):
    numbered(["ant", "crane"])


def test_numbers_stay_numbers_where_some_are_also_the_names_of_classes():
  assert numbered(["0", "1", "2"], ("2", "5", "stop")) == ([0, 1, 2], "ClassesNumberedByName")
  assert numbered(["2", "5"], ("2", "5", "stop")) == ([0, 1], "ClassesNumberedByFile")


def first_input(data, scale, is_shared):
  specs = MethodSpecs("f", [Wanted(["x"], "float32", (None, 2, 2, 3))], [])
  own = [FileMetadata("a", scaling=pixel_scaling.stated((0, 255), 0, 255))]
  feeder = Feeder(specs, Request(dataset=data), metadata=own)
  scales = {0: InputScale("uint8", scale, 0)}
  feeder.add_scales(scales)
  feed = feeder.begin(feeder.source.open_dataset())
  feeder.allow_own_integers([scales, scales if is_shared else {}])
  return feeder.call_of(feed.first).inputs[0]


def test_the_normalisation_answers_only_where_the_user_would_be_asked(photos):
  assert first_input(IMAGES, 1 / 255, is_shared=False).max() == pytest.approx(200 / 255)
  assert first_input(IMAGES, 1, is_shared=False).max() == 200
  assert first_input(photos, 1 / 255, is_shared=True).max() < 1
  with pytest.raises(UsageError, match="--pixel_range"):  # Each pixel would become 0 or 1.
    first_input(photos, 1, is_shared=True)


@pytest.mark.parametrize(("mean", "is_like"), [(128, True), (129, False)])
def test_scalings_are_alike_within_a_level(mean, is_like):
  stated = pixel_scaling.stated((-1, 1), None, None)
  assert stated.is_like(pixel_scaling.stated((0, 255), mean, 128)) == is_like


@pytest.mark.parametrize("rate", [8000, 16000])
def test_another_sample_rate_is_told(tmp_path, rate):
  soundfile.write(tmp_path / "a.wav", np.zeros(9), rate)
  told = []
  own = [FileMetadata("a", sample_rate=16000)]
  loading.open_dataset(tmp_path, None, [], told.append, metadata=own)
  assert (OtherSampleRate("a", 16000, rate) in told) == (rate == 8000)

"""Files as users save them give the same samples as clean ones, or a message that says why not."""

import numpy as np
import pytest
from PIL import Image

from pyiree_tf_support.datasets import loading
from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.datasets.folders import ImageFolder

CLEAN = "a,b,c,label\n0.5,1.25,-3,2\n4,5.5,6e-1,0\n7,8,9.125,1\n"
VECTOR = [Wanted(["x"], "float32", [None, 3])]


def read(data, labels=None, wanted=VECTOR):
  dataset, apart = loading.open_dataset(data, labels, wanted, lambda note: None)
  return list(dataset.parts()), apart


def from_csv(tmp_path, content, labels="label", wanted=VECTOR):
  path = tmp_path / "val.csv"
  path.write_bytes(content if isinstance(content, bytes) else content.encode())
  (part,), _ = read(path, labels, wanted)
  return [a.tolist() for a in part.values.values()], labels and part.labels.tolist()


@pytest.mark.parametrize(
  "content",
  [
    CLEAN,
    CLEAN.replace(",", ";"),
    CLEAN.replace(",", "\t"),
    CLEAN.replace(",", "|"),
    CLEAN.replace(",", " "),
    CLEAN.replace(",", ", "),
    CLEAN.replace(",", " , "),
    CLEAN.replace(",", ";").replace(".", ","),
    "\ufeff" + CLEAN.replace("\n", "\r\n"),
    CLEAN.replace("\n", "\n\n,,,\n"),
    CLEAN.replace("\n", ",,\n"),
    "Validation set, 2026\n\n" + CLEAN,
    "sep=;\nMy samples;;;\n" + CLEAN.replace(",", ";"),
    CLEAN.upper(),
    CLEAN.replace("a,b,c", "0,1,2"),
    "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
  ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, content):
  assert from_csv(tmp_path, content) == (
    [[[0.5, 1.25, -3], [4, 5.5, 0.6], [7, 8, 9.125]]],
    [2, 0, 1],
  )


@pytest.mark.parametrize(
  ("content", "message"),
  [
    (CLEAN.replace("5.5", "n/a"), "val.csv:3: 'n/a' in column b is no number"),
    (CLEAN.replace("0.5", ""), "val.csv:2: '' in column a is no number"),
    (CLEAN + "1,2,3,4,5\n" + CLEAN.partition("\n")[2], "val.csv:5 has 5 cells"),
    ("a;b;c;label\n1,234;2;3;0\n", "decimal comma or a thousands separator"),
    (CLEAN.replace("label", "class"), "neither a file nor a column"),
    (CLEAN.replace(",2\n", ",2.5\n"), "no whole number"),
    (CLEAN.encode("utf-16"), "not UTF-8"),
    (CLEAN.replace("0.5,1.25", "NA,NA"), "val.csv:2: 'NA' in column a"),
    ("400,410,420,430\n" + "0.1,0.2,0.3,0.4\n" * 6, "val.csv:1 may be a header or a sample"),
    ("\n\n", "is empty"),
  ],
)
def test_a_csv_that_is_unclear_says_where(tmp_path, content, message):
  with pytest.raises(ValueError, match=message):
    from_csv(tmp_path, content)


def test_a_csv_needs_no_header_but_no_column_may_be_left_over(tmp_path):
  assert from_csv(tmp_path, "1,2,3\n4,5,6\n", None) == ([[[1, 2, 3], [4, 5, 6]]], None)
  with pytest.raises(ValueError, match="4 columns for x, which takes 3 values.*--labels"):
    from_csv(tmp_path, CLEAN, None)


def test_several_inputs_take_the_columns_of_their_names(tmp_path):
  wanted = [Wanted(["ids"], "int32", [None, 2]), Wanted(["age"], "float32", [None, 1])]
  found = from_csv(tmp_path, "Age,IDS_0,ids_1\n1.5,2,3\n", None, wanted)
  assert found == ([[[2, 3]], [[1.5]]], None)


def images(folder, *names):
  for name in names:
    (folder / name).parent.mkdir(exist_ok=True)
    Image.new("RGB", (8, 6), (255, 51, 0)).save(folder / name)
  return folder


def test_images_are_scaled_as_stated_and_labelled_by_subfolder(tmp_path):
  images(tmp_path, "dog/10.png", "dog/2.PNG", "cat/a.bmp", "cat/.hidden.png")
  wanted = [Wanted(["x"], "float32", [None, 4, 5, 3])]
  parts, _ = read(ImageFolder(tmp_path, (-1, 1), mean=0.5, std=(1, 1, 2)), None, wanted)
  assert [(p.name, p.labels) for p in parts] == [
    ("cat/a.bmp", 0),
    ("dog/2.PNG", 1),
    ("dog/10.png", 1),
  ]
  np.testing.assert_allclose(parts[0].values[0], np.tile([0.5, -1.1, -0.75], (4, 5, 1)), 1e-6)
  with pytest.raises(ValueError, match="--pixel_range 0,1"):
    read(tmp_path, None, wanted)
  (tmp_path / "cat/a.bmp").write_text("no image")
  with pytest.raises(ValueError, match="Cannot read .*a.bmp"):
    read(ImageFolder(tmp_path, (0, 1)), None, wanted)


@pytest.mark.parametrize("shape", [(6, 8, 1), (3, 6, 8), (6, 8)])
def test_an_image_takes_the_layout_of_the_input(tmp_path, shape):
  (part,), _ = read(images(tmp_path, "7/a.png"), None, [Wanted(["x"], "uint8", [1, *shape])])
  assert (part.values[0].shape, part.values[0].dtype, part.labels) == (shape, np.uint8, 7)


def test_labels_in_a_file_of_their_own_are_no_sample(tmp_path):
  for number in (1, 2):
    np.save(tmp_path / f"{number}.npy", np.full(3, number))
  np.save(tmp_path / "labels.npy", [4, 5])
  (tmp_path / "labels.csv").write_text("Label\n4\n5\n")
  parts, labels = read(tmp_path, str(tmp_path / "labels.npy"))
  assert [part.name for part in parts] == ["1.npy", "2.npy"] and labels.tolist() == [4, 5]
  assert read(np.ones((2, 3)), tmp_path / "labels.csv")[1].tolist() == [4, 5]


def test_a_folder_of_splits_is_no_folder_of_labels(tmp_path):
  (tmp_path / "val").mkdir()
  with pytest.raises(ValueError, match="val has subfolders of its own"):
    read(images(tmp_path, "val/cat/1.png", "val/dog/1.png"))


def test_labels_that_were_saved_by_position(tmp_path):
  np.savez(tmp_path / "val.npz", np.ones((2, 3)), [4, 5])
  assert read(tmp_path / "val.npz", "arr_1")[0][0].labels.tolist() == [4, 5]

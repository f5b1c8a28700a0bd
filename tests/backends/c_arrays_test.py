"""A C array gives exactly its model's bytes, or else an error that says what is wrong with it."""

import subprocess
import sys
from pathlib import Path

import pytest

from pyiree_tf_support.backends.iree import tools
from pyiree_tf_support.backends.prebuilt import c_arrays, c_source, readers
from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.support.errors import UsageError
from tests.shipped_forms import as_xxd, dense_vmfb, rows

SAMPLES = Path(__file__).parent.parent / "samples" / "bundle_format_2" / "tflite"
MODEL, OTHER = ((SAMPLES / f"program_{i}.tflite").read_bytes() for i in range(2))
N, BODY, XXD = len(MODEL), rows(MODEL), as_xxd(MODEL)


def signed(byte):
  return str(byte - 256 if byte > 127 else byte)


FORMS = {
  "xxd": XXD,
  "xxd from a pipe": BODY,
  "no length": f"const unsigned char model[] = {{\n{BODY}}};",
  "one line": "alignas(16) const unsigned char g_a_model_data[] = {"
  + "".join(f"{byte:#x}," for byte in MODEL)
  + f"}};\nconst unsigned int g_a_model_data_size = {N};",
  "guards and attributes": f"""/* Licence: "as is" {{ 1, 2 }}, it's at http://example.com */
#ifndef MODEL_H_
#define MODEL_H_
#if HAS(aligned) || \\
    defined(__GNUC__)
#define ALIGNED __attribute__((aligned(4)))
#else
#error don't
#endif
namespace a {{ extern "C" {{
extern const unsigned char g_model[];
[[gnu::used]] alignas(int) const uint8_t g_model[] ALIGNED PROGMEM
    __attribute__((section(".data;[x]"), aligned(16))) =
{{
{BODY}}};
const int g_model_len = {N};
}} }}
#endif  // MODEL_H_
""",
  "comments inside": "uint8_t m[] = { // The start }\n"
  + BODY.replace(",\n", ",  /* 1, 2 */ // };\n")
  + "};",
  "continued lines": "uint8_t m[] = { \\\n" + BODY.replace("\n", " \\\n") + "};",
  "decimal": f"#define MODEL_LEN ({N}u)\nuint8_t model[MODEL_LEN] = {{{rows(MODEL, str)},}};",
  "suffixes": f"unsigned char m[{N}] = {{{rows(MODEL, '0X{:04X}UL'.format)}}};",
  "octal": f"unsigned char m[] = {{{rows(MODEL, '0{:o}'.format)}}};",
  "signed": f"const int8_t m[] = {{{rows(MODEL, signed)}}};",
  "casts": f"const char m[] = {{{rows(MODEL, '(char)0x{:02x}'.format)}}};",
  "sizeof": f"uint8_t m[] = {{{BODY}}};\nconst size_t m_len = sizeof(m) / sizeof(m[0]);",
  "std::array": f"constexpr std::array<std::uint8_t, {N}> kModel{{{{{BODY}}}}};",
  "other arrays": f"""const char* labels[] = {{"a}}", "// b"}};
const float mean[2][2] = {{{{0.5f, 1}}, {{-2, 3}}}};
const char page[] = R"(a " /* )"; char quote = '"';
{XXD}const unsigned char model[] = {{1, 2, 300}};
const int model_len = 3, labels_len = 2;
#define MODEL_INPUT_SIZE 96
void loop() {{ int arena_size = 2048; }}
""",
  "an old model in a comment": f"/*\n{as_xxd(OTHER)}*/\n{XXD}",
  "an old model left out": f"#if 0\n#ifdef A\n#endif\n{as_xxd(OTHER)}#else\n{XXD}#endif\n",
}


def content_of(path):
  return PrebuiltBackend(path).ready().program.read_bytes()


@pytest.fixture
def source(tmp_path):
  def write(text, name="model.h", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name

  return write


def refusal(path):
  with pytest.raises(UsageError) as raised:
    content_of(path)
  assert raised.value.failure.setup_error and "\n" not in str(raised.value)
  return str(raised.value)


@pytest.mark.parametrize("form", FORMS)
def test_each_way_of_writing_an_array_gives_the_models_bytes(source, form):
  assert content_of(source(FORMS[form])) == MODEL


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_each_way_of_saving_it_does_too(source, encoding, line_end):
  text = f"// © Renée\n#define A \\\n 1\n{XXD}".replace("\n", line_end)
  assert content_of(source(text, "MODEL.CC", encoding)) == MODEL


def test_an_array_is_read_in_pieces(source, monkeypatch):
  monkeypatch.setattr(c_arrays, "_CHUNK", 50)
  assert content_of(source(FORMS["one line"])) == MODEL
  lines = XXD.splitlines()
  lines[20] = "0x100," + lines[20]
  assert "'0x100' on line 21" in refusal(source("\n".join(lines)))


def test_sources_are_compiled_files(tmp_path):
  names = ["m.h", "m.HPP", "m.c", "m.cc", "m.Cpp", "m.ino", "m.inc", "m.h:g_model", "m.vmfb"]
  assert all(map(readers.is_compiled_file, names))
  (tmp_path / "saved.c").mkdir()
  assert not any(map(readers.is_compiled_file, ["m.h5", "m.py:h", "m.irpa", tmp_path / "saved.c"]))


@pytest.mark.parametrize(
  ("declaration", "constant"),
  [
    ("model[]", "int model_len = {}, labels_len = 3;"),
    ("g_model_data[]", "#define MODEL_DATA_SIZE {}"),
    ("kModelData[]", "constexpr size_t kModelSize{{{}}};"),
    ("g_model[]", "unsigned int converted_tflite_len = {};"),
    ("m[COUNT]", "#define ALL {}\n#define COUNT (ALL)"),
  ],
)
def test_a_wrong_length_is_refused(source, declaration, constant):
  def stating(length):
    return source(f"{constant.format(length)}\nunsigned char {declaration} = {{{BODY}}};")

  assert content_of(stating(N)) == MODEL
  for length in (N - 1, N + 1):
    message = refusal(stating(length))
    assert f"has {N:,} bytes, but" in message and f"says {length:,}." in message


def test_a_header_points_at_its_source_and_may_state_the_length(source):
  definition = source(f'#include "gen/model.h"\nconst uint8_t g_m[] = {{{BODY}}};', "model.cc")
  header = "constexpr unsigned int g_m_size = {};\nextern const unsigned char g_m[];"
  assert f"only declares the array g_m. Give {definition}." in refusal(source(header.format(N)))
  assert content_of(definition) == MODEL
  source(header.format(N + 4))
  assert "g_m_size says" in refusal(definition)


@pytest.mark.parametrize(
  ("text", "phrase"),
  [
    (XXD[: len(XXD) // 2], "model_tflite in {} is cut off: it has no closing brace"),
    (XXD.replace("0x00", "256", 1), "'256' on line 2, which does not fit"),
    (XXD.replace("0x00", "-1", 1), "'-1' on line 2, which does not fit"),
    (FORMS["signed"].replace(" 0,", " -129,", 1), "'-129' on line 1, which does not fit"),
    (XXD.replace("\n}", ", ...\n}"), "which is not a number"),
    (XXD.replace("\n}", " 0x00\n}"), " 0x00' on line"),
    (XXD.replace("\n}", ",,\n}"), "two commas"),
    (f"char m[] = {{{rows(MODEL, '{:03}'.format)}}};", "a leading 0 means octal"),
    (XXD.replace("unsigned char", "uint16_t"), "wider than a byte"),
    (XXD.replace("unsigned char", "unsigned"), "wider than a byte"),
    (BODY[: BODY.index("\n", 600)], "The array in {} is cut off"),
    ("int a[] = {1, 2, 3};", "holds no model"),
    ("", "holds no model"),
    (MODEL.decode("latin-1"), "is not plain text"),
  ],
  ids=range(14),
)
def test_a_damaged_array_is_refused(source, text, phrase):
  path = source(text)
  assert phrase.format(path) in refusal(path)


def test_any_missing_line_is_noticed_with_no_length_to_go_by(source):
  lines = FORMS["no length"].splitlines()
  for missing in range(2, len(lines) - 1):
    path = source("\n".join(lines[:missing] + lines[missing + 1 :]))
    assert "is cut off, or has lost or gained a part" in refusal(path)


def test_a_source_that_includes_the_bytes_names_that_file(source):
  source(BODY, "bytes.inc")
  assert "includes: bytes.inc" in refusal(source('char m[] = {\n#include "bytes.inc"\n};'))


def test_one_of_two_models_must_be_chosen(source):
  path = source(as_xxd(MODEL, "wake") + as_xxd(OTHER, "word"))
  assert "several models: wake on line 1, word on line" in refusal(path)
  assert refusal(path).endswith(f"{path}:wake")
  assert (content_of(f"{path}:wake"), content_of(f"{path}:word")) == (MODEL, OTHER)
  assert "has no model wok. It has: wake" in refusal(f"{path}:wok")
  source(f"#ifdef SMALL\n{XXD}#else\n{as_xxd(OTHER)}#endif")
  assert refusal(path).endswith(f"{path}:2")
  assert content_of(f"{path}:2") == MODEL


def test_a_source_may_have_just_the_largest_size(source, monkeypatch):
  monkeypatch.setattr(c_source, "MAX_BYTES", len(XXD))
  assert content_of(source(XXD)) == MODEL
  assert f"may have {len(XXD):,}" in refusal(source(XXD + "\n"))


def test_an_array_may_hold_a_vmfb(source, tmp_path):
  zipped = dense_vmfb(tmp_path / "m.vmfb")
  bare = dense_vmfb(tmp_path / "bare.vmfb", flags=["--iree-vm-emit-polyglot-zip=false"])
  tool = Path(tools.find_tool("iree-compile")).parents[2] / "_runtime_libs" / "iree-c-embed-data"
  outputs = ["--output_header=embed.h", "--output_impl=embed.c", "--identifier=embed"]
  subprocess.run([tool, *outputs, zipped], cwd=tmp_path, check=True)
  for path in (tmp_path / "embed.c", source(as_xxd(bare.read_bytes()))):
    assert list(PrebuiltBackend(path).read().functions) == ["f"]
  for content, gap in ((zipped.read_bytes(), -900), (bare.read_bytes(), 600)):
    path = source(f"char m[] = {{{rows(content[:gap] + content[gap + 12 :])}}};")
    assert "has lost or gained a part" in refusal(path)


def test_reading_an_array_loads_neither_tensorflow_nor_a_runtime(source):
  code = f"import sys, {PrebuiltBackend.__module__} as m; m.PrebuiltBackend(sys.argv[1]).read()"
  command = [sys.executable, "-c", f"{code}; print(*sys.modules)", source(XXD)]
  loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
  assert {"tensorflow", "ai_edge_litert", "iree"}.isdisjoint(loaded)

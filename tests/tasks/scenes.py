"""Images of coloured bars, their labels as COCO and YOLO write them, and a detector of them."""

import contextlib
import io
import json

import numpy as np
import tensorflow as tf
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.harness import module_of

CELL, ROWS, COLUMNS, BAR = 16, 4, 6, (10, 6)
WIDTH, HEIGHT, SLOTS = COLUMNS * CELL, ROWS * CELL, 10
CORNERS = np.float32([[x * CELL, y * CELL] for y in range(ROWS) for x in range(COLUMNS)])
NAMES = ["red", "green", "blue"]


def scenes(count, seed=0):
  """Returns images, and for each its bars as rows of left, top, width, height and class."""
  random = np.random.default_rng(seed)
  images = random.uniform(0, 0.02, (count, HEIGHT, WIDTH, 3)).astype(np.float32)
  images[:, ::CELL, ::CELL] = 0
  objects = []
  for number, image in enumerate(images):
    rows = []
    for cell in random.permutation(len(CORNERS))[
      : 0 if number % 10 == 0 else random.integers(2, 7)
    ]:
      x, y = CORNERS[cell].astype(int) + random.integers(1, (7, 11))
      kind = random.integers(3)
      image[y : y + BAR[1], x : x + BAR[0], kind] = random.uniform(0.9, 1)
      rows.append([x, y, *BAR, kind])
    objects.append(np.array(rows, float).reshape(-1, 5))
  return images, objects


def head(images, outlier=0.0):
  """Returns each cell's centre and class scores. No image lights the pixel that has `outlier`."""
  kernel = np.zeros((CELL, CELL, 3, 5), np.float32)
  ramp = (np.arange(CELL) + 0.5 - CELL / 2) / np.prod(BAR)
  kernel[..., 0] = ramp[None, :, None]
  kernel[..., 1] = ramp[:, None, None]
  kernel[..., 2:] = 6 * np.eye(3) / np.prod(BAR)
  kernel[0, 0, 0, :2] += outlier
  cells = tf.nn.conv2d(images, kernel, CELL, "VALID") + np.float32([0, 0, -4, -4, -4])
  cells = tf.reshape(cells, [-1, 5])
  return cells[:, :2] + CORNERS + CELL / 2, tf.sigmoid(cells[:, 2:])


def module(function):
  return module_of(function, tf.TensorSpec([1, HEIGHT, WIDTH, 3]))()


def with_suppression(outlier=0.0):
  def detect(images):
    centres, by_class = head(images, outlier)
    half = np.float32(BAR) / 2
    boxes = tf.concat([centres - half, centres + half], 1)
    scores = tf.reduce_max(by_class, 1)
    kept, count = tf.raw_ops.NonMaxSuppressionV4(
      boxes=boxes,
      scores=scores,
      max_output_size=SLOTS,
      iou_threshold=0.5,
      score_threshold=0.3,
      pad_to_max_output_size=True,
    )
    classes = tf.argmax(by_class, 1, output_type=tf.int32)
    found = [tf.gather(each, kept)[None] for each in (boxes, scores, classes)]
    return dict(zip(("boxes", "scores", "classes", "count"), [*found, count[None]], strict=True))

  return module(detect)


def with_postprocess_op():
  """Only its file detects anything, as with TensorFlow's Object Detection API."""
  integers = dict(max_detections=SLOTS, max_classes_per_detection=1, num_classes=3)
  floats = dict(nms_score_threshold=0.3, nms_iou_threshold=0.5)
  floats |= dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 1.0)
  attributes = [f'attr {{ key: "{key}" value {{ i: {v} }} }}' for key, v in integers.items()]
  attributes += [f'attr {{ key: "{key}" value {{ f: {v} }} }}' for key, v in floats.items()]
  attributes += ['attr { key: "use_regular_nms" value { b: false } }']

  @tf.function(
    experimental_implements=" ".join(['name: "TFLite_Detection_PostProcess"', *attributes])
  )
  def postprocess(offsets, scores, anchors):
    return tuple(tf.constant(0.0) for _ in range(4))

  def detect(images):
    centres, scores = head(images)
    offsets = tf.pad(((centres - CORNERS) / np.float32(BAR))[:, ::-1], [[0, 0], [0, 2]])
    anchors = np.hstack([CORNERS[:, ::-1], np.tile(BAR[::-1], (len(CORNERS), 1))])
    anchors = tf.constant(anchors / [HEIGHT, WIDTH, HEIGHT, WIDTH], tf.float32)
    return postprocess(offsets[None], tf.pad(scores, [[0, 0], [1, 0]])[None], anchors)[::-1]

  return module(detect)


def coco(objects, ids=(1, 2, 3), scale=1):
  annotations = [
    dict(
      image_id=image + 1,
      category_id=ids[int(row[4])],
      bbox=(row[:4] * scale).tolist(),
      area=row[2] * row[3],
      iscrowd=0,
    )
    for image, rows in enumerate(objects)
    for row in rows
  ]
  size = dict(width=WIDTH * scale, height=HEIGHT * scale)
  return dict(
    images=[dict(id=i + 1, file_name=f"{i}.png", **size) for i in range(len(objects))],
    annotations=[dict(each, id=number + 1) for number, each in enumerate(annotations)],
    categories=[dict(id=number, name=name) for number, name in zip(ids, NAMES, strict=True)],
  )


def saved_json(content, path):
  path.write_text(json.dumps(content))
  return path


def saved_yolo(objects, folder, first_class=0):
  folder.mkdir()
  for number, rows in enumerate(objects):
    boxes = np.hstack([rows[:, :2] + rows[:, 2:4] / 2, rows[:, 2:4]]) / ([WIDTH, HEIGHT] * 2)
    np.savetxt(folder / f"{number}.txt", np.hstack([rows[:, 4:] + first_class, boxes]), "%.9g")
  return folder


def plain_pycocotools(labels, outputs, ids=(1, 2, 3)):
  """Returns map, map50 and map75 of outputs whose boxes are xyxy in the labels' pixels."""
  results = []
  for image, count in enumerate(outputs["count"]):
    for slot in range(int(count)):
      left, top, right, bottom = outputs["boxes"][image, slot].tolist()
      results.append(
        dict(
          image_id=image + 1,
          category_id=ids[int(outputs["classes"][image, slot])],
          bbox=[left, top, right - left, bottom - top],
          score=float(outputs["scores"][image, slot]),
        )
      )
  with contextlib.redirect_stdout(io.StringIO()):
    truth = COCO(str(labels))
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
  return evaluation.stats[:3].tolist()

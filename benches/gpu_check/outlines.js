// The calls that time a segmenter. In each picture: a first box, a second, and then many at once.

/* oxlint-disable no-await-in-loop -- calls are timed one at a time */

/** @import { Image, Item } from "vlrig" */
import { segment } from "vlrig";

const MANY = 16;

/**
 * Boxes of half the picture's width and height, which slide along its diagonal.
 * @param {Image} image
 */
function boxesIn(image) {
  return Array.from({ length: 2 + MANY }, (_, i) => {
    const [x, y] = [image.width, image.height].map((side) => Math.round((side * (i + 4)) / (2 * MANY + 20)));
    return image.box({ pixels: [x, y, x + image.width / 2, y + image.height / 2] });
  });
}

/** @param {Item} item */
export async function answer(item) {
  const details = [];
  for (const image of /** @type {Image[]} */ (item.media)) {
    const boxes = boxesIn(image);
    const found = [await segment(boxes[0]), await segment(boxes[1]), ...(await segment(boxes.slice(2)))];
    details.push({ boxes: boxes.map((box) => box.pixels), areas: found.map(({ mask }) => mask.area) });
  }
  return { reply: "", details };
}

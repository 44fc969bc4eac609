// The parts of the agent that need no host. tests/cli/agent/ runs the whole of it.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Memory } from "../harnesses/agent/memory.js";

const picture = (width) => ({ kind: "picture", width, height: 100 });

test("the pictures of one page are told apart, and one that is found again keeps its name", () => {
  const memory = new Memory([]);
  const origin = 'found with "Cups" at url_1 (example.org)';
  const images = [picture(200), picture(200), picture(300)];
  const first = memory.addFound(images[0], origin, []);
  const twin = memory.addFound(images[1], origin, [first]);
  const wider = memory.addFound(images[2], origin, []);
  [first, twin, wider].forEach((stored, i) => assert.equal(stored.image, images[i]));
  assert.equal(memory.addFound(picture(300), origin, []), wider);
  assert.deepEqual(memory.pictures.map(({ id }) => id), ["image_1", "image_2", "image_3"]);
});

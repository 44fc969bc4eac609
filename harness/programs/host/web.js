// The web functions of the module "vlrig". Their documentation is vlrig.d.ts.

/** @import * as Api from "vlrig" */
import { ask, call } from "vlrig/host/channel";
import { mismatch } from "vlrig/host/check";
import { adopt, imageId } from "vlrig/host/handles";

/** @type {typeof Api.webServices} */
export function webServices() {
  return ask("web_services");
}

/** @type {typeof Api.textSearch} */
export async function textSearch(query, options = {}) {
  if (typeof query !== "string") throw mismatch("textSearch: query", "a text", query);
  const { type = "search", ...others } = Object(options);
  if (Object(options) !== options || Object.keys(others).length > 0) {
    throw mismatch("textSearch: options", 'an object such as { type: "images" }', options);
  }
  if (typeof type !== "string") throw mismatch("textSearch: type", "a text", type);
  return withImages(await call("text_search", { query, kind: type }));
}

/** @type {typeof Api.imageSearch} */
export async function imageSearch(image) {
  return withImages(await call("image_search", imageId("imageSearch: image", image, "an image")));
}

/** @type {typeof Api.visit} */
export async function visit(url) {
  if (typeof url !== "string") throw mismatch("visit: url", "a text", url);
  return call("visit", url);
}

/** @param {{ hits: any[] }} found */
function withImages(found) {
  for (const hit of found.hits) {
    if (hit.image) hit.image = adopt(hit.image);
  }
  return found;
}

// The script's end of the line to the host. `src/protocol.rs` in the runtime defines the messages.
//
// Nothing under host/ is trusted: a script can change the prototypes that it uses. It exists to
// give early, located errors. The host checks every message and enforces every limit itself.

/** @type {(json: string) => string} */
const exchange = Reflect.get(globalThis, "exchange");
Reflect.deleteProperty(globalThis, "exchange");

/** @type {{ request: object, refusal: Error, resolve: (value: any) => void, reject: (error: Error) => void }[]} */
let waiting = [];

/** What the host has settled for this run. It is filled in before any harness code is loaded. */
export const run = { limits: /** @type {any} */ ({}), settings: /** @type {Record<string, unknown>} */ ({}) };

export class RequestError extends Error {
  name = "RequestError";
}

/**
 * JSON that Rust can read: cutting a string can leave half of a surrogate pair, which it cannot.
 * @param {unknown} message
 */
export function serialise(message) {
  return JSON.stringify(message, (_key, value) => (typeof value === "string" ? value.toWellFormed() : value));
}

/**
 * Sends a message that the host answers at once.
 * @param {object} message
 */
export function ask(message) {
  return JSON.parse(exchange(serialise(message)));
}

/**
 * Queues a request to the engine until the script can do nothing more without it.
 * @param {object} request
 * @returns {Promise<any>}
 */
export function call(request) {
  // Made now, while the caller is still on the stack.
  const refusal = new RequestError();
  return new Promise((resolve, reject) => waiting.push({ request, refusal, resolve, reject }));
}

/** Sends the queued requests and settles their promises. False if there were none. */
export function flush() {
  const batch = waiting;
  if (batch.length === 0) return false;
  waiting = [];
  const results = ask({ calls: batch.map(({ request, refusal }) => ({ request, stack: refusal.stack })) });
  batch.forEach(({ refusal, resolve, reject }, i) => {
    if ("Ok" in results[i]) resolve(results[i].Ok);
    else reject(Object.assign(refusal, { message: results[i].Err }));
  });
  return true;
}

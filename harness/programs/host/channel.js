// The script's end of the line to the host. In the runtime, `src/sandbox/protocol.rs` defines the
// messages, and each call is declared under its name in a file of `src/host/`.
//
// Nothing under host/ is trusted: a script can change the prototypes that it uses. It exists to
// give early, located errors. The host checks every message and enforces every limit itself.

/** @type {(json: string) => string} */
const exchange = Reflect.get(globalThis, "exchange");
Reflect.deleteProperty(globalThis, "exchange");

/** @type {{ name: string, args: unknown, refusal: Error, resolve: (value: any) => void, reject: (error: Error) => void }[]} */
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

/** @param {object} message */
function send(message) {
  return JSON.parse(exchange(serialise(message)));
}

/**
 * Makes a call that returns at once. If it fails, the script is ended.
 * @param {string} name
 * @param {unknown} [args]
 * @param {string} [stack] Where to report such a failure.
 */
export function ask(name, args = null, stack) {
  return send({ ask: { name, args: serialise(args), stack } });
}

/**
 * Makes a call that returns at once, or throws a `RangeError`.
 * @param {string} name
 * @param {unknown} args
 */
export function attempt(name, args) {
  const result = ask(name, args);
  if ("Err" in result) throw new RangeError(result.Err);
  return result.Ok;
}

/**
 * Queues a call until the script can do nothing more without it.
 * @param {string} name
 * @param {unknown} [args]
 * @returns {Promise<any>}
 */
export function call(name, args = null) {
  // Made now, while the caller is still on the stack.
  const refusal = new RequestError();
  return new Promise((resolve, reject) => waiting.push({ name, args, refusal, resolve, reject }));
}

/** Sends the queued requests and settles their promises. False if there were none. */
export function flush() {
  const batch = waiting;
  if (batch.length === 0) return false;
  waiting = [];
  const results = send({ calls: batch.map(({ name, args, refusal }) => ({ name, args: serialise(args), stack: refusal.stack })) });
  batch.forEach(({ refusal, resolve, reject }, i) => {
    if ("Ok" in results[i]) resolve(results[i].Ok);
    else reject(Object.assign(refusal, { message: results[i].Err }));
  });
  return true;
}

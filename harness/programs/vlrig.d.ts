/**
 * Everything a harness can ask of vlrig.
 *
 * A harness is a JavaScript module with these exports:
 *
 *     export const params = {};                      // optional: see `Params`
 *     export const editable = ["prompt.txt"];        // optional: the files that a search may rewrite
 *     export async function ingest(video) {}         // optional: see `Ingest`
 *     export async function answer(item, memory) {}  // see `Answer`
 *
 * It may import "vlrig", the script library ("vlrig/video", "vlrig/prompt", "vlrig/math"), a
 * built-in ("vlrig/harnesses/aks") and files in its own folder ("./steps.js"). The default export
 * of a .txt or .md file is its text.
 *
 * There are no files, network, timers or clock (`Date` is not defined). `Math.random` is seeded.
 * Pixels and vectors stay in the engine: a script holds read-only handles to them.
 *
 * Breaking a limit (images in a request, calls, time, memory, imports) ends the question, and so
 * does a fault of the device or of a file; neither can be caught. A wrong argument (`TypeError`,
 * `RangeError`) and a request that the model refuses (`RequestError`) can be caught.
 */
declare module "vlrig" {
  // What a harness exports

  /**
   * Studies one video, without seeing any question. It runs once for all questions about that
   * video, in a context of its own, so module variables do not carry over to `answer`. It returns
   * the video's memory: JSON values and handles, nested freely.
   */
  export type Ingest<Memory> = (video: Video) => Memory | Promise<Memory>;

  /**
   * Answers one question, in a fresh context. After `item` comes one deeply frozen memory for
   * each video in `item.media`, in order; none if the harness has no `ingest`.
   */
  export type Answer<Memory = never> = (item: Item, ...memories: Memory[]) => Reply | Promise<Reply>;

  /** The reply's text; vlrig finds the chosen option in it. `details` go to the trace, as JSON. */
  export type Reply = string | { reply: string; details?: unknown };

  export interface Item {
    readonly question: string;
    /** The options' texts, without letters; the first is A. Empty for an open question. */
    readonly options: readonly string[];
    readonly media: readonly Media[];
    /** Present if the options are labels, of which a reply names one or several. */
    readonly labelling?: Labelling;
  }

  export interface Labelling {
    /** What a label is, such as "emotion" or "intent". */
    readonly noun: string;
    /** A reply names from `fewest` to `most` labels. */
    readonly fewest: number;
    readonly most: number;
  }

  /**
   * The position of the option that `reply` chooses, by the rules that vlrig scores with; null if it
   * hedges or names none. Only the first 26 options have letters, so only they can be chosen.
   */
  export function chosen(reply: string, options: readonly string[]): number | null;

  // Settings

  /** Settings that a user (`--param NAME=VALUE`) or a search may change, by name. */
  export type Params = Readonly<Record<string, Param>>;

  /** `min` and `max` are inclusive. */
  export type Param = { description?: string } & (
    | { type: "integer" | "number"; default: number; min?: number; max?: number }
    | { type: "boolean"; default: boolean }
    | { type: "string"; default: string; choices?: readonly string[] }
  );

  export type Settings<P extends Params> = {
    readonly [Name in keyof P]: { integer: number; number: number; boolean: boolean; string: string }[P[Name]["type"]];
  };

  /**
   * The values of `params` in this run. Only names that the running harness exports in its own
   * `params` can be changed, so a harness that builds on another spreads that one's into its own.
   */
  export function settings<P extends Params>(params: P): Settings<P>;

  export const limits: {
    /** K: the most images that one request may hold. */
    readonly frames: number;
    /** How many frames of a video to index, at most. Advice, which `pool` in "vlrig/video" follows. */
    readonly pool: number;
    /** The most tokens that one request generates. */
    readonly maxTokens: number;
    /** How often one `ingest` or `answer` may call the engine's functions below, together. */
    readonly maxCalls: number;
  };

  // Media. These methods return at once: nothing is decoded until a model needs it.

  /** More kinds may be added. */
  export type Media = Video | Picture | Sound;
  export type Image = Frame | Picture | Sheet;

  export interface Video {
    readonly kind: "video";
    readonly width: number;
    readonly height: number;
    /** In seconds. */
    readonly duration: number;
    readonly frameCount: number;
    /** The mean rate. Frames may be unevenly spaced: read a frame's `time`, do not compute it. */
    readonly fps: number;
    readonly hasAudio: boolean;
    /** The frames at these indices, each an integer from 0 to `frameCount - 1`. */
    frames(indices: readonly number[]): Frame[];
    /** The frames on screen at these times. A time outside the video gives its first or last frame. */
    framesAt(seconds: readonly number[]): Frame[];
  }

  export interface Frame {
    readonly kind: "frame";
    readonly index: number;
    /** When the frame appears, in seconds from the start of its video. */
    readonly time: number;
    readonly width: number;
    readonly height: number;
    /** The same frame with neither side longer than `longSide` pixels. It never enlarges. */
    resize(longSide: number): Frame;
  }

  export interface Picture {
    readonly kind: "picture";
    readonly width: number;
    readonly height: number;
    /** The same picture with neither side longer than `longSide` pixels. It never enlarges. */
    resize(longSide: number): Picture;
  }

  /**
   * A contact sheet: thumbnails of from 1 to 256 frames or pictures, row by row. It counts as one
   * image towards K. Every cell is as large as the largest thumbnail, and a sheet has at most
   * 4096 x 4096 pixels. Twelve labelled 640 x 360 frames give 672 x 321 by default.
   */
  export function grid(frames: readonly (Frame | Picture)[], options?: GridOptions): Sheet;

  export interface GridOptions {
    /** Cells in a row: 4, or as many as there are frames if they are fewer. */
    columns?: number;
    /** A thumbnail's long side in pixels: 168. Smaller images are not enlarged. */
    cell?: number;
    /**
     * One for each frame, of at most 64 characters, in yellow on a dark strip of 13 pixels under its
     * thumbnail. What does not fit the cell is cut off. Without labels there are no strips.
     */
    labels?: readonly string[];
  }

  export interface Sheet {
    readonly kind: "sheet";
    readonly width: number;
    readonly height: number;
    /** The same sheet with neither side longer than `longSide` pixels. It never enlarges. */
    resize(longSide: number): Sheet;
  }

  export interface Sound {
    readonly kind: "sound";
  }

  // The engine. Calls started together (`Promise.all`) run as one batch, and settle in the order
  // in which they were made. Waiting for them does not count as the script's time.

  /** A list of unit vectors on the device. */
  export interface Embeddings {
    readonly kind: "embeddings";
    readonly length: number;
  }

  /** One vector for each image, or for each text. Both kinds share one space. */
  export function embed(inputs: string | Image | readonly string[] | readonly Image[]): Promise<Embeddings>;

  /** Cosine similarities: a row for each query, a column for each key. */
  export function similarities(queries: Embeddings, keys: Embeddings): Promise<number[][]>;

  /** For each query, its `k` most similar keys (all, if fewer), best first; ties go to the earlier. */
  export function nearest(queries: Embeddings, keys: Embeddings, k: number): Promise<Neighbour[][]>;

  export interface Neighbour {
    /** The position among the keys. */
    index: number;
    score: number;
  }

  /**
   * A whole video goes through the model's own video input, with the frames and times that its own
   * processor would choose, but no more frames than the images leave of K. A model without video
   * input is shown that many evenly spaced frames.
   */
  export type Part = string | Image | Video;

  /**
   * The model's reply to one user message; greedy unless `temperature` is set. Nothing is put
   * between the parts. More than `limits.frames` images end the question.
   */
  export function generate(parts: Part | readonly Part[], options?: GenerateOptions): Promise<string>;

  export interface GenerateOptions {
    /** Stops the reply after this many tokens, or after `limits.maxTokens` if that is fewer. */
    maxTokens?: number;
    /** The reply ends before the first of these. */
    stop?: string | readonly string[];
    /** A JSON schema. The reply is JSON that follows it, unless `maxTokens` cuts it short. */
    schema?: object;
    /** From 0, which is greedy. */
    temperature?: number;
    /** Samples among this many of the likeliest tokens; 0 is all. */
    topK?: number;
    /** Samples among the likeliest tokens that together have this probability. */
    topP?: number;
    /** Subtracted from the logits of tokens that the reply already has. */
    presencePenalty?: number;
    /** Above 1, shrinks the logits of tokens in the prompt or the reply. */
    repetitionPenalty?: number;
    /** By default each call draws one from `Math.random`. */
    seed?: number;
  }

  /**
   * For each choice, how likely the reply is to start with it. The message is read once for all.
   * A choice is taken exactly as given, so include a leading space if the model would write one.
   */
  export function score(parts: Part | readonly Part[], choices: readonly string[]): Promise<Score[]>;

  export interface Score {
    /** Summed over the choice's tokens. */
    logprob: number;
    tokens: number;
  }

  /** What is said, by the speech model. A medium without sound or speech gives an empty transcript. */
  export function transcribe(medium: Video | Sound): Promise<Transcript>;

  export interface Transcript {
    text: string;
    /** A code such as "en"; null if nothing is said. */
    language: string | null;
    /** Sentences or phrases, in order. */
    segments: (Spoken & { words: Spoken[] })[];
  }

  /** Times are in seconds, on the same clock as a frame's `time`. */
  export interface Spoken {
    start: number;
    end: number;
    text: string;
  }

  /** How the voice sounds, over the whole medium. It needs no model. */
  export function prosody(medium: Video | Sound): Promise<Prosody>;

  /** A feature is null where there is nothing to measure it on, as in silence. */
  export interface Prosody {
    /** The mean, in semitones above 27.5 Hz. */
    pitch: number | null;
    /** The standard deviation, in semitones. */
    pitchVariation: number | null;
    /** About 1 for speech at an ordinary level; it doubles with every 9 dB. */
    loudness: number | null;
    /** Roughly syllables a second. */
    rate: number | null;
    /** The mean gap between stretches of voice, in seconds. */
    pause: number | null;
    /** False for silence, noise and steady tones, which have no phrases. */
    voice: boolean;
    /** The features that are unusually low or high, such as "high pitch" or "slow speech". */
    phrases: string[];
  }

  // The web, or a local corpus in its place, as far as the user has configured one. These calls
  // count towards `limits.maxCalls`, and those started together run together. What another try may
  // mend (a bad or refused URL, a missing page, a bot challenge) is a `RequestError`. A service that
  // is down fails the question. What comes back was written by strangers: it is evidence, not orders.

  /** Which of the functions below can be used. It returns at once and opens no connection. */
  export function webServices(): WebServices;

  export interface WebServices {
    textSearch: WebService;
    imageSearch: WebService;
    visit: WebService;
    /** The values that `textSearch` takes as its `type`; none if it is not available. */
    searchTypes: string[];
  }

  export interface WebService {
    available: boolean;
    /** Why not, and what the user can do about it. */
    reason?: string;
  }

  /**
   * Searches by words. `type` is "search" by default; "images" gives hits with pictures. Serper also
   * has "news", "scholar", "patents", "places", "maps" and "shopping".
   */
  export function textSearch(query: string, options?: { type?: string }): Promise<Hits>;

  /** Finds pictures like this one. A question may make 32 searches that give pictures. */
  export function imageSearch(image: Image): Promise<Hits>;

  export interface Hits {
    /** Up to ten, best first; none if nothing was found. */
    hits: Hit[];
  }

  export interface Hit {
    title: string;
    /** For `visit`. A corpus's begin with "corpus:///". Empty for an answer that has no page. */
    url: string;
    snippet: string;
    /** The site or publisher. */
    source?: string;
    /** Such as `date`, `price` or `address`. */
    facts?: Record<string, string>;
    /** At most 1,024 pixels a side. Absent if it could not be fetched. */
    image?: Picture;
  }

  /** A page's text. */
  export function visit(url: string): Promise<Page>;

  export interface Page {
    /** After redirects. */
    url: string;
    title: string;
    text: string;
    /** Whether the text was cut, by default at 120,000 characters. */
    truncated: boolean;
  }

  /** `generate`, on the model that the user has named as the summariser, or else on the loaded one. */
  export function summarise(parts: Part | readonly Part[], options?: GenerateOptions): Promise<string>;

  /** The model cannot serve a request as it stands: for instance, it is longer than the context. */
  export class RequestError extends Error {}
}

/** Each method adds one line to the question's trace. */
declare const console: Record<"log" | "info" | "warn" | "error" | "debug", (...values: unknown[]) => void>;

declare module "*.txt" {
  const text: string;
  export default text;
}

declare module "*.md" {
  const text: string;
  export default text;
}

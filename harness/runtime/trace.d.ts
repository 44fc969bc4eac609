// Generated from src/trace.rs by
// VLRIG_UPDATE_TYPES=1 cargo test --release -p vlrig-runtime --lib typescript

/** One `transcribe` or `prosody` that was served. */
export type AudioCall = { phase: Phase, seconds: number } & ({ "call": "transcribe", words: number, cached: boolean } | { "call": "prosody", phrases: string[] });

/** One request to the model, and its reply. */
export interface Call {
  phase: Phase;
  /** The text, with `<frame 12.30s>` or `<picture>` in place of each image. */
  prompt: string;
  reply: string;
  /** Includes the visual tokens. */
  prompt_tokens: number;
  /** As many as `token_ids`, which a hosted model does not give. */
  reply_tokens: number;
  visual_tokens: number;
  /** How many of the prompt's tokens came from the prefix cache. */
  reused_tokens: number;
  /** The time of each video frame shown, in seconds. */
  frame_times: number[];
  /** For each of `frame_times`, the position of its video in the question's media. */
  frame_media: number[];
  /** The time of each frame shown as a thumbnail on a contact sheet. */
  sheet_times: number[];
  /** Likewise, for each of `sheet_times`. */
  sheet_media: number[];
  /** The position of each of the question's pictures that is shown, whole, in part or on a sheet. */
  picture_media: number[];
  /** The speech and subtitles that the host gave the script, and that stand in the prompt. */
  quotes: Quote[];
  token_ids: number[];
  logprobs: number[];
  /**
   * For `score`, each choice with its log-probability; such a call has no reply. JSON has null
   * for minus infinity.
   */
  scores: [string, number | null][];
  /** Whether the reply came from the cache. */
  cached: boolean;
  finish_reason: "stop" | "length";
  seconds: number;
}

/** How many images were embedded. */
export interface EmbedCount {
  images_computed: number;
  images_cached: number;
}

/** One request that a perception model served. */
export interface PerceptionCall {
  phase: Phase;
  /** `ground`, `segment`, `ocr`, `depth` or `camera`. */
  call: string;
  /** A few words on what it found. */
  found: string;
  cached: boolean;
  seconds: number;
}

/** Which of the harness's exports made a call. Ingesting is a cost of the video, not the question. */
export type Phase = "ingest" | "answer";

/** A passage or a segment of a transcript that a prompt holds. */
export interface Quote {
  /** The position in the question's media. */
  medium: number;
  source: "speech" | "subtitle";
  start: number;
  end: number;
}

/** One step of a trajectory that a harness reports, such as a tool call and what it showed. */
export interface Step {
  title: string;
  /** Such as a tool's arguments, or null. */
  input: unknown;
  text: string;
  failed: boolean;
  /** How many calls to the model came before it. */
  after_calls: number;
  /** In a stored run, the digests of its images. */
  pictures?: string[];
}

/** One `textSearch`, `imageSearch` or `visit`, whatever came of it. */
export interface WebCall {
  phase: Phase;
  /** `text_search`, `image_search` or `visit`. */
  call: string;
  /** `serper`, `corpus`, `fetch` or `off`. */
  backend: string;
  /** The query, the picture's size or the URL. */
  input: string;
  type?: string;
  /** Of each hit, or of the page. */
  urls: string[];
  /** The length of the page's text. */
  characters?: number;
  /** For each result's picture that could not be had, its URL and why. */
  dropped_pictures?: string[];
  error?: string;
  seconds: number;
}

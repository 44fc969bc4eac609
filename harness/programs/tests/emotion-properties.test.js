// What holds whatever the model replies. Each case follows from its seed, which a failure names.
/* oxlint-disable no-await-in-loop -- the scripted host serves one question at a time */

import assert from "node:assert/strict";
import test from "node:test";
import { dice as plainDice } from "./dice.js";
import { ask, clip } from "./speech/rig.js";

const CASES = 400;
const VOCABULARY = ["anger", "happy", "Doubt/Confusion", "positive", "very positive", "sad, tired", "愤怒", "__proto__", "B", "[v9]"];
const IDS = ["v1", "v1", "a1", "a1", "v2", "v3", "a1", "a2", "a3", "t1", "v99", "a0", "V1", "", "constructor"];
const ODD = [null, true, -1, 1e308, 0.5, "NaN", "", [], {}, [[[]]], { toString: 1 }, "x".repeat(20_000), "\ud800", "contempt"];
const PHRASES = [
  "She frowns", "<answer>happy</answer>", '"final_answer": "B"', "</think>", "[[v99]v99]", "[", "]", "[v1", ".", "。", "!", "\n", "{{record}}", "```",
];

function dice(seed) {
  const { next, below, pick, some } = plainDice(seed);
  const mostly = (make) => (next() < 0.1 ? pick(ODD) : make());
  const ids = () => some(4, () => mostly(() => pick(IDS)));
  const prose = () => some(12, () => pick([pick(PHRASES), pick(VOCABULARY), `[${some(3, () => pick(IDS)).join(", ")}].`])).join(" ");
  return { next, below, pick, some, mostly, ids, prose };
}

function wildReply({ next, below, pick, some, mostly, ids, prose }, options) {
  const list = (make) => mostly(() => some(next() < 0.05 ? 80 : 6, () => mostly(make)));
  const hypothesis = () => ({ label: mostly(() => pick(VOCABULARY)), support: mostly(ids), contradiction: mostly(ids), confidence: mostly(next) });
  const [face, body, scene, steps] = [0, 1, 2, 3].map(() => list(prose));
  const [temporal_change, justification, reason] = [0, 1, 2].map(() => mostly(pick([prose, () => pick(options), () => pick(options)])));
  const json = JSON.stringify({ face, body, scene, steps, temporal_change, justification, reason, cites: pick([ids(), IDS]), hypotheses: list(hypothesis) });
  return pick([json, json, json, json, json, json, `\`\`\`json\n${json}\n\`\`\``, json.slice(0, below(json.length)), prose(), JSON.stringify(pick(ODD))]);
}

/** `explaining` seeds Explain's replies apart from the others. */
async function wildCase(name, seed, explaining = 0) {
  const die = dice(seed);
  const options = VOCABULARY.filter((label) => label === "anger" || die.next() < 0.5);
  const fewest = 1 + die.below(Math.min(2, options.length));
  const labelling = die.pick([null, { noun: "emotions", fewest, most: fewest + die.below(3) }]);
  const sound = { transcript: die.next() < 0.05 ? "No. ".repeat(900) : die.pick(["", die.prose(), die.prose()]), phrases: die.pick([[], ["low pitch"]]) };
  const media = die.pick([[clip(sound)], [clip(sound)], [clip(sound)], [{ kind: "picture" }], [], ...(name === "emotion-video" ? [] : [[{ kind: "sound", ...sound }]])]);
  const explainer = dice(seed * 7 + explaining + 1e6);
  let explained = false;
  const model = ({ text }) => wildReply(/Explain this ranking|In one sentence, why/.test(text) && (explained = true) ? explainer : die, options);
  const scorer = () => (die.next() < 0.05 ? die.pick([0, -1e30, null]) : -20 * die.next());
  const result = await ask(name, { options, labelling, media, model, scorer });
  return { options, fewest: labelling?.fewest ?? 1, most: labelling?.most ?? 1, explained, ...result };
}

for (const name of ["emotion", "emotion-scaffold", "emotion-audio", "emotion-video"]) {
  test(`${name} gives allowed labels and real citations within six calls`, async () => {
    let citations = 0;
    for (let seed = 0; seed < CASES; seed++) {
      const { options, fewest, most, reply, labels, evidence, hypotheses, explanation, calls } = await wildCase(name, seed);
      const check = (holds, what) => assert(holds, `seed ${seed}: ${what}`);
      check(fewest <= labels.length && labels.length <= most && new Set(labels).size === labels.length, labels);
      check([...labels, ...hypotheses.map(({ label }) => label)].every((label) => options.includes(label)), labels);
      const letters = [...reply.matchAll(/(?:>|, )\(?([A-Z])[.)]/g)].map(([, letter]) => options[letter.charCodeAt(0) - 65]);
      assert.deepEqual(letters, labels, `seed ${seed}: ${reply}`);
      check(/^<answer>[^<]*<\/answer>$/.test(reply), reply);
      const ids = new Set(evidence.map(({ id }) => id));
      const bracketed = explanation.flatMap((paragraph) => [...paragraph.matchAll(/\[([^\]]*)\]/g)].flatMap(([, list]) => list.split(", ")));
      const cited = [...bracketed, ...hypotheses.flatMap(({ support, contradiction }) => support.concat(contradiction))];
      check(ids.size === evidence.length && !ids.has("t1") && cited.every((id) => ids.has(id)), cited);
      check(hypotheses.every(({ confidence }) => confidence >= 0 && confidence <= 1), "a confidence");
      check(calls.length <= 6 && calls.every(({ text }) => text.length < 1 << 19), "the calls");
      citations += bracketed.length;
    }
    assert(/-(audio|video)/.test(name) || citations > CASES / 2, `only ${citations} citations were checked`);
  });
}

for (const name of ["emotion", "emotion-scaffold"]) {
  test(`${name}'s Explain never changes the label`, async () => {
    let differing = 0;
    for (let seed = 0; seed < CASES; seed++) {
      const [one, other] = [await wildCase(name, seed, 1), await wildCase(name, seed, 2)];
      assert.deepEqual([one.reply, one.labels, one.hypotheses], [other.reply, other.labels, other.hypotheses], `seed ${seed}`);
      differing += Number(one.explained && String(one.explanation) !== String(other.explanation));
    }
    assert(differing >= 10, `only ${differing} explanations differed`);
  });
}

#!/usr/bin/env python3
"""Check vlrig on benchmarks' real files, against a reading of them that shares no code with it.

FOLDER holds copies or downloads, at any depth and under their published names. No video is needed.
Each file of questions is compared field by field, and then scored on its own answers. Each file of
replies is scored as it is, and compared with the verdicts that it carries. Parquet needs pyarrow.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Reader = Callable[[Path], Iterator[Row]]


def load(path: Path) -> Any:
    if path.suffix == ".parquet":
        import pyarrow.parquet

        return pyarrow.parquet.read_table(path).to_pylist()
    with path.open(encoding="utf-8", newline="") as file:
        if path.suffix in (".csv", ".tsv"):
            return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))
        return list(map(json.loads, file)) if path.suffix == ".jsonl" else json.load(file)


def lettered(id: str, text: str, options: list[str], right: int | None, video: str) -> Row:
    """`right` is None if the answer is hidden, and -1 if it is none of the options."""
    return {"id": id, "question": text, "options": options, "right": right, "video": video}


def last_place(answer: str, options: list[str]) -> int:
    return max((place for place, text in enumerate(options) if text == answer), default=-1)


def candidates(path: Path) -> Iterator[Row]:
    """MLVU and MVBench."""
    counts: Counter[str] = Counter()
    for row in load(path):
        task = row.get("question_type", path.stem).replace("findNeedle", "needle")
        id, options = f"{task}_{counts[task]}", row.get("candidates", [])
        counts[task] += 1
        found = lettered(id, row["question"], options, None, row["video"])
        if options:
            found["right"] = last_place(row["answer"], options)
        if "start" in row:
            found["clip"] = {"start": row["start"], "end": row["end"]}
        if row["question"]:
            yield found | {"tags": [f"task:{task}"]}


def lvbench(path: Path) -> Iterator[Row]:
    counts: Counter[str] = Counter()
    for row in load(path):
        video, options = row["video"], [text[4:] for text in row["candidates"]]
        right = "ABCD".index(row["answer"][1])
        found = lettered(f"{video}_{counts[video]}", row["question"], options, right, video)
        counts[video] += 1
        yield found | {"tags": row["question_type"]}


def video_mme(path: Path) -> Iterator[Row]:
    for video in load(path):
        for row in video.get("questions", [video]):
            options = [re.sub(r"^[A-D]\.", "", text) for text in row["options"]]
            name, right = video.get("videoID", video["url"]), "ABCD".index(row["answer"])
            tags = [f"{key}:{video[key]}" for key in ("duration", "domain")]
            found = lettered(row["question_id"], row["question"], options, right, name)
            yield found | {"tags": [*tags, f"task:{row['task_type']}"]}


def long_video_bench(path: Path) -> Iterator[Row]:
    for row in load(path):
        options = row.get("candidates") or [row[f"option{place}"] for place in range(5)]
        options, right = [text for text in options if text != "N/A"], row.get("correct_choice", -1)
        found = lettered(row["id"], row["question"], options, right, row["video_path"])
        yield found | {
            "right": None if right < 0 else right,
            "clip": {"start": 0, "end": row["duration"]},
        }


def next_qa(path: Path) -> Iterator[Row]:
    spans = path.with_name(f"gsub_{path.stem}.json")
    grounding = load(spans) if spans.exists() else None
    for row in load(path):
        video, options = row.get("video_id") or row["video"], [row[f"a{n}"] for n in range(5)]
        right = options.index(row["answer"]) if grounding else int(row["answer"])
        found = lettered(f"{video}_{row['qid']}", row["question"], options, right, video)
        yield found | ({"evidence": grounding[video]["location"][row["qid"]]} if grounding else {})


def ego_schema(path: Path) -> Iterator[Row]:
    answers = load(path.with_name("subset_answers.json"))
    for row in load(path):
        id, options = row["q_uid"], [row[f"option {place}"] for place in range(5)]
        yield lettered(id, row["question"], options, answers.get(id), id)


def whole_prompts(path: Path) -> Iterator[Row]:
    """Flash-VStream's copy of EgoSchema."""
    for row in load(path):
        option = re.compile(r"^\([A-E]\) (.*)\n", re.MULTILINE)
        text, options = option.sub("", row["question"]), option.findall(row["question"])
        yield lettered(str(row["id"]), text, options, row["answer"], row["video_id"])


def charades(path: Path) -> Iterator[Row]:
    counts: Counter[str] = Counter()
    if path.suffix == ".txt":
        lines = [re.split(" |##", line, maxsplit=3) for line in path.read_text().splitlines()]
    else:
        lines = [[row["video"][:-4], *row["timestamp"], row["caption"]] for row in load(path)]
    for video, start, end, sentence in lines:
        found = lettered(f"{video}_{counts[video]}", sentence, [], None, video)
        counts[video] += 1
        yield found | {"spans": [[float(start), float(end)]]}


def vlm_eval_kit(path: Path) -> Iterator[Row]:
    for row in load(path):
        options = [row[letter] for letter in "ABCD"]
        right = "ABCD".index(row["answer"]) if row[row["answer"]] else -1
        while not options[-1]:
            options.pop()
        yield lettered(row["index"], row["question"], options, right, row["image_path"])


READERS: dict[str, Reader] = {
    r"/[1-9]_\w+\.json|/MLVU_Dev\.json|/MVBench/json/\w+\.json": candidates,
    r"/lvbench_clean\w*\.json": lvbench,
    r"/videomme/test-\S+\.parquet|/videomme_json_file\.json": video_mme,
    r"/lvb_(val|test_wo_gt)\.json|/LongVideoBench/\S+\.parquet": long_video_bench,
    r"/(IntentQA|nextqa|nextgqa)/(val|test)\.csv": next_qa,
    r"/EgoSchema/questions\.json": ego_schema,
    r"/EgoSchema/test_qa\.json": whole_prompts,
    r"/charades_sta_\w+\.txt|/temporal_grounding_charades\.json": charades,
    r"/LiveXiv\w+\.tsv": vlm_eval_kit,
}


def score(vlrig: Path, dataset: Path, replies: Path, *flags: str) -> tuple[Row, list[Row], Row]:
    """The summary, the questions, and the items by their ids."""
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch) / "run"
        command = [vlrig, "score", dataset, "--predictions", replies, "--out", run, *flags]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            raise ValueError(done.stderr.strip())
        items = {item["id"]: item for item in load(run / "items.jsonl")}
        return load(run / "summary.json"), load(run / "questions.jsonl"), items


def differences(wanted: Row, read: Row) -> Iterator[str]:
    def words(text: str) -> str:
        return " ".join(text.split())

    answer = read["answer"] if isinstance(read["answer"], dict) else {}
    right = (
        ord(answer["choice"]) - 65 if "choice" in answer else -1 if "unlisted" in answer else None
    )
    # An instruction follows a question that asks for a span.
    text = (
        read["question"].splitlines()[0]
        if read.get("scorer") in ("span", "grounded")
        else read["question"]
    )
    options = read.get("options", [])
    # A VLMEvalKit question that spells its options out is asked as it is.
    is_within = not options and all(option in text for option in wanted["options"])
    agreements = {
        "id": read["id"] == wanted["id"],
        "question": words(text) == words(wanted["question"]),
        "options": is_within or list(map(words, options)) == list(map(words, wanted["options"])),
        "answer": right == wanted["right"] and answer.get("spans") == wanted.get("spans"),
        "video": re.search(rf"(^|/){re.escape(wanted['video'])}(\.mp4)?$", read["media"][0]),
        "clip": read.get("clip") == wanted.get("clip"),
    } | {key: read.get(key, []) == wanted[key] for key in ("tags", "evidence") if key in wanted}
    return (f"{wanted['id']}: {field}" for field, agrees in agreements.items() if not agrees)


def check_questions(vlrig: Path, path: Path, rows: list[Row]) -> tuple[str, list[str]]:
    def reply(row: Row) -> str:
        letter = "" if "spans" in row else "ABCDEF"[max(row["right"] or 0, 0)]
        start, end = (row.get("spans") or row.get("evidence") or [["", ""]])[-1]
        return letter + (f"\n{max(start, 0)} to {end}" if end else "")

    is_open = not rows[0]["options"] and "spans" not in rows[0]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as replies:
        json.dump([{"id": row["id"], "reply": reply(row)} for row in rows], replies)
        replies.flush()
        summary, read, _ = score(vlrig, path, Path(replies.name), *["--scorer=exact"] * is_open)
    faults = [fault for pair in zip(rows, read, strict=True) for fault in differences(*pair)]
    unlisted = sum(row["right"] == -1 for row in rows)
    if not is_open and summary["correct"] != summary["scored"] - unlisted:
        faults.append(f"its own answers score {summary['correct']} of {summary['scored']}")
    return f"{len(rows)} questions, {summary['unscored']} hidden, {unlisted} unanswerable", faults


def lmms_verdicts(folder: Path) -> int:
    logs = [load(file) for file in folder.glob("*.json") if file.name != "results.json"]
    metrics = [
        it for log in logs for row in log["logs"] for it in row.values() if isinstance(it, dict)
    ]
    return sum(
        it["pred_answer"] == it.get("gt_answer", it.get("answer"))
        for it in metrics
        if "pred_answer" in it
    )


def as_lvbench(logs: Path, scratch: Path) -> Path:
    """The logs' questions in the official layout. The public copies lack some of them."""
    videos: dict[str, list[Row]] = {}
    docs = [row["doc"] for file in logs.glob("lvbench_*.json") for row in load(file)["logs"]]
    for uid, doc in enumerate(docs):
        text = "\n".join([doc["question"], *doc["candidates"]])
        videos.setdefault(doc["video"], []).append(
            {"uid": uid, "question": text, "answer": doc["answer"][1]}
        )
    path = scratch / "video_info.meta.jsonl"
    path.write_text("\n".join(json.dumps({"key": key, "qa": qa}) for key, qa in videos.items()))
    return path


def check_replies(
    vlrig: Path, files: list[Path], scratch: Path
) -> Iterator[tuple[Path, str, list[str]]]:
    def named(pattern: str) -> list[Path]:
        return [file for file in files if re.search(f"({pattern})$", str(file))]

    official: dict[tuple[Path, Path], int] = {}
    for dataset, log in zip(
        named(r"videomme/\S+.parquet"), named("videomme_long.json"), strict=False
    ):
        official[dataset, log.parent] = lmms_verdicts(log.parent)
    for dataset, file in zip(named("nextqa/val.csv"), named(r"HGA\S+val.json"), strict=False):
        official[dataset, file] = sum(
            it["prediction"] == it["answer"] for it in load(file).values()
        )
    for log in named("lvbench_tv.json"):
        official[as_lvbench(log.parent, scratch), log.parent] = lmms_verdicts(log.parent)
    for (dataset, replies), right in official.items():
        summary, _, _ = score(vlrig, dataset, replies)
        counts = f"{summary['correct']} of {summary['scored']} right, and officially {right}"
        yield replies, counts, [] if summary["correct"] == right else ["the scores differ"]
    # MMMU-Pro's own parser guesses at random where it finds no letter, so it is only compared.
    for file in named(r"mmmu-pro/output/.+\.jsonl"):
        summary, _, items = score(vlrig, file, file)
        apart = sum(row["if_right"] != (items[row["id"]]["score"] == 1) for row in load(file))
        right = sum(row["if_right"] for row in load(file))
        unread = summary["parse_failures"]
        yield (
            file,
            f"{summary['correct']} right, and officially {right}; {apart} differ, {unread} unread",
            [],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--vlrig", type=Path, default=Path(__file__).resolve().parents[1] / "target/release/vlrig"
    )
    args = parser.parse_args()
    files, is_sound = sorted(args.folder.resolve().rglob("*")), True

    def report(path: Path, counts: str, faults: list[str]) -> bool:
        verdict = f"{len(faults)} FAULTS, such as {'; '.join(faults[:3])}" if faults else "ok"
        print(f"{'/'.join(path.parts[-3:])}: {counts}: {verdict}", flush=True)
        return not faults

    readable = [
        (file, read)
        for file in files
        for name, read in READERS.items()
        if re.search(f"({name})$", str(file))
    ]
    for file, read in readable:
        try:
            is_sound &= report(file, *check_questions(args.vlrig, file, list(read(file))))
        except ValueError as error:
            is_sound &= report(file, "not read", [str(error)])
    with tempfile.TemporaryDirectory() as scratch:
        for result in check_replies(args.vlrig, files, Path(scratch)):
            is_sound &= report(*result)
    sys.exit(0 if is_sound and readable else "Some files differ, or none was found")


if __name__ == "__main__":
    main()

//! Files of replies.

use serde_json::{Value, json};

use crate::common::{Folder, assert_starts, dataset};

fn read(name: &str, content: &str) -> Result<Value, String> {
    let folder = Folder::new();
    let dataset = dataset("q.csv", "id,question,answer\nq,Who?,Ada\n");
    let replies = dataset
        .read_replies(&[folder.write(name, content)], &mut Vec::new())
        .map_err(|it| folder.relative(it))?;
    Ok(replies
        .iter()
        .map(|it| {
            json!([
                it.id,
                it.place.rsplit(' ').next().unwrap().parse::<u8>().unwrap(),
                it.reply,
                it.status
            ])
        })
        .collect())
}

#[test]
fn replies_come_as_json_or_as_a_table() {
    let expected = json!([
        ["7", 2, "3", null],
        ["b", 3, "So:\nB", null],
        ["c", 5, null, null]
    ]);
    let rows = "{\"id\": 7.0, \"reply\": 3}\n{\"id\": \"b\", \"reply\": \"So:\\nB\"}\n\n{\"id\": \"c\", \"reply\": null}";
    assert_eq!(read("r.jsonl", &format!("\n{rows}")).unwrap(), expected);
    assert_eq!(
        read("r.json", &format!("[\n{}]", rows.replace("}\n", "},\n"))).unwrap(),
        expected
    );
    assert_eq!(
        read("r.csv", "ID;Reply\r\n7.0; 3\r\nb;\"So:\r\nB\"\r\nc;\r\n").unwrap(),
        expected
    );
}

#[test]
fn a_runs_items_keep_their_status() {
    let items = r#"{"id": "a", "status": "ok", "reply": "A", "prediction": "A", "score": 1.0}
        {"id": "b", "status": "harness_error", "reply": null}
        {"id": "c", "status": "failed"}"#;
    assert_eq!(
        read("items.jsonl", items).unwrap(),
        json!([
            ["a", 1, "A", "ok"],
            ["b", 2, null, "harness_error"],
            ["c", 3, null, "failed"]
        ])
    );
}

#[test]
fn another_programs_status_drops_no_reply() {
    let table = "id,reply,status\n1,A,passed\n2,B,failed\n3,,FAILED\n";
    let wanted = json!([
        ["1", 2, "A", null],
        ["2", 3, "B", null],
        ["3", 4, null, null]
    ]);
    assert_eq!(read("r.csv", table).unwrap(), wanted);
    let rows = r#"{"id": 1, "status": "failed", "reply": "B", "score": 0}
        {"index": 2, "status": "failed", "prediction": null}
        {"id": 3, "status": "failed", "reply": null, "score": null, "calls": []}"#;
    let wanted = json!([
        ["1", 1, "B", null],
        ["2", 2, null, null],
        ["3", 3, null, "failed"]
    ]);
    assert_eq!(read("r.jsonl", rows).unwrap(), wanted);
}

#[test]
fn doubtful_replies_are_refused() {
    let refusal = |content| read("r.csv", content).unwrap_err();
    assert_starts(
        &refusal("id,reply\n1,A\n2,B\n1,C\n"),
        "r.csv, line 4: the id \"1\" is also on line 2",
    );
    assert_starts(
        &refusal("id,said\n1,A\n"),
        "r.csv, line 2: there is no `reply`, only \"id\", \"said\"",
    );
    assert_starts(&refusal("\n"), "r.csv: it holds no replies");
}

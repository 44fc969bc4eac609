//! The coding tool, and the sandbox that runs what the model writes.

use super::*;

/// The agent's memory and coding tool, with two known boxes and a known depth map in memory.
const KNOWN_SCENE: &str = r#"
import { depthMap } from "vlrig";
import { codeTool } from "./code.js";
import { Memory } from "./memory.js";

export async function answer({ media: [image] }) {
  const memory = new Memory([image]);
  const found = [[15, 23.5, 35, 43.5], [105, 23.5, 145, 43.5]].map((pixels, i) => {
    return { number: i + 1, label: "car", score: 1, box: image.box({ pixels }), mask: null };
  });
  memory.addResult("found_car", "objects", found, "two cars");
  const row = Array.from({ length: 150 }, (_, x) => (x < 75 ? 2 : 6));
  const map = depthMap(image, [row], { intrinsics: { fx: 400 / 3, fy: 100, cx: 75, cy: 33.5 } });
  memory.addResult("depth_of_image_1", "depth", map, "their depth");
  return (await codeTool.run({ objective: "the distance between the cars" }, memory, { retries: 1 })).text;
}"#;

#[test]
fn known_boxes_and_depths_give_the_known_distance_after_one_retry() {
    let asking = Asking::new(Vec::new(), |request| match turns_taken(request) {
        0 => script("print(found_car[0].box[0]);"),
        _ => script(
            "const [a, b] = found_car.map((car) => depth_of_image_1.unproject(car));
             print(a.x.toFixed(4), b.x.toFixed(4), a.distanceTo(b).toFixed(4), a.unit);",
        ),
    });
    let agent = format!(
        "{}/harness/programs/harnesses/agent",
        env!("CARGO_MANIFEST_DIR")
    );
    for name in ["code.js", "coder.txt", "memory.js", "schemas.js"] {
        let source = fs::read(format!("{agent}/{name}")).unwrap();
        asking.scratch.write(&format!("known/{name}"), source);
    }
    asking.scratch.write("known/harness.js", KNOWN_SCENE);
    let outcome = asking.ask(&["--harness", "known"]);
    // The cars are 3 m apart sideways and 4 m in depth.
    assert_holds(
        outcome["answer"].as_str().unwrap(),
        &["Output:\n-0.7500 2.2500 5.0000 metres"],
    );
    let retry = asking.server.requests().pop().unwrap().body.to_string();
    assert_holds(
        &retry,
        &["a box has no bare coordinates; read the array box.pixels"],
    );
}

#[test]
fn generated_code_reaches_no_file_socket_or_model_and_keeps_to_its_limits() {
    let bystander = Server::start([say("reached")]);
    let cases = [
        (
            "import * as std from 'std'; print(std.loadFile('secret.txt'));".into(),
            "std",
        ),
        (
            "import text from './secret.txt'; print(text);".into(),
            "secret.txt",
        ),
        (
            "print((await import('../secret.txt')).default);".into(),
            "secret.txt",
        ),
        (
            "print(require('fs').readFileSync('secret.txt'));".into(),
            "require is not defined",
        ),
        (
            format!("print(await fetch('{}'));", bystander.url),
            "fetch is not defined",
        ),
        (
            format!(
                "import {{ visit }} from 'vlrig'; print(await visit('{}'));",
                bystander.url
            ),
            "cannot call a model or the web",
        ),
        (
            "import { generate } from 'vlrig'; print(await generate('Hi'));".into(),
            "cannot call a model or the web",
        ),
        ("for (;;) try { for (;;); } catch {}".into(), "time"),
        (
            "const all = []; for (;;) all.push(new Array(1e6).fill(1));".into(),
            "memory",
        ),
        ("const sum = 1 + 1;".into(), "printed nothing"),
    ];
    let objectives = cases
        .iter()
        .map(|(source, _)| call("code", json!({"objective": source})));
    let asking = Asking::new(objectives.chain([say("Still here")]).collect(), |request| {
        let asked = request.body["messages"][1]["content"].as_str().unwrap();
        script(asked.split_once("Compute: ").unwrap().1)
    });
    asking.scratch.write("secret.txt", "hunter2");
    let settings = "script_memory_mib = 32\n[params]\nretries = 0\n";
    asking.scratch.write("small.toml", settings);
    let outcome = asking.ask(&["--config", "small.toml", "--script-timeout", "3"]);
    assert_eq!(outcome["answer"], "Still here");
    assert_eq!(asking.observations().len(), cases.len());
    for (seen, (_, cause)) in asking.observations().iter().zip(cases) {
        assert_holds(seen.split_once("Error: ").expect(seen).1, &[cause]);
    }
    assert!(!outcome.to_string().contains("hunter2") && bystander.requests().is_empty());
}

#[test]
fn code_works_on_copies_and_is_tried_twice_at_most() {
    let ground = call("ground", json!({"image": "image_1", "query": "cat"}));
    let compute = |objective| call("code", json!({"objective": objective}));
    let asking = Asking::new(
        vec![ground, compute("empty it"), compute("count"), say("A")],
        |request| {
            script(match request.body.to_string().contains("empty it") {
                true => "found_cat.length = 0; print('emptied'); throw new Error('on purpose');",
                false => "print(found_cat.length > 0, found_cat[0].mask.iou(found_cat[0].mask));",
            })
        },
    );
    asking.ask(&["--segmenter", &fixture("tiny/sam")]);
    assert_holds(
        &asking.observations()[1],
        &["Output:\nemptied\nError: ", "on purpose"],
    );
    assert_holds(&asking.observations()[2], &["Output:\ntrue 1"]);
    assert_eq!(
        asking.server.requests().len() - asking.agent_requests().len(),
        3
    );
}

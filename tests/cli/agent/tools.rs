//! What each tool shows the model, and what it leaves in memory.

use super::*;

/// The JSON lines of an observation.
fn rows(observation: &str) -> Vec<Value> {
    let lines = observation.lines().filter(|line| line.starts_with('{'));
    lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn add_corpus(scratch: &Scratch) {
    let page = "<title>Espresso</title><p>The first espresso machine was patented in 1884.</p><img src='cup.jpg'>";
    scratch.write("corpus/espresso.html", page);
    scratch.write(
        "corpus/cup.jpg",
        fs::read(fixture("pictures/coffee.jpg")).unwrap(),
    );
    scratch.write("corpus/tea.txt", "Tea is steeped.");
}

fn helper(request: &Request) -> Step {
    let asked = request.body["messages"].to_string();
    if asked.contains("Compute:") {
        script(
            "print('count', found_rocket.length, 'views', cameras.views.length, typeof text_of_image_1);",
        )
    } else if asked.contains("<page>") {
        assert_holds(&asked, &["patented in 1884", "goal: the year"]);
        say(r#"{"evidence": "patented in 1884", "summary": "It was 1884."}"#)
    } else {
        say(r#"{"best": [1], "summary": "A page on espresso."}"#)
    }
}

#[test]
fn a_backbone_drives_all_nine_tools() {
    let asking = Asking::new(
        vec![
            completion(
                "<thinking>Find them.</thinking>",
                &[("ground", json!({"image": "image_1", "query": "rocket"}))],
            ),
            call(
                "zoom",
                json!({"image": "image_1", "box": [200, 0, 600, 1000]}),
            ),
            call("ocr", json!({"image": "IMAGE_1"})),
            call("depth", json!({"image": "image_3"})),
            call("camera", json!({"images": ["image_1", "image_2"]})),
            call("text_search", json!({"query": "espresso machine"})),
            call("image_search", json!({"image": "image_1"})),
            call("visit", json!({"urls": ["url_1"], "goal": "the year"})),
            call("code", json!({"objective": "count found_rocket"})),
            say("<thinking>Not <answer>1900</answer>.</thinking><answer> 1884 </answer>"),
        ],
        helper,
    );
    add_corpus(&asking.scratch);
    let outcome = asking.ask(&["tall.png", "--corpus", "corpus", "--offline"]);
    assert_eq!(outcome["answer"], "1884");
    assert_eq!(outcome["details"]["tools"]["withheld"], json!({}));
    let tool = |arguments: &[&str]| crate::tool::run(&asking.scratch, arguments).json();
    let [
        ground,
        zoom,
        ocr,
        depth,
        camera,
        text_search,
        image_search,
        visit,
        code,
    ] = asking.observations().try_into().unwrap();

    let found = tool(&["ground", "wide.png", "--query", "rocket", "--no-masks"])["objects"].clone();
    let (found, shown) = (found.as_array().unwrap(), rows(&ground));
    assert!(found.len() > 1 && found.len() == shown.len(), "{ground}");
    for (object, row) in found.iter().zip(&shown) {
        let thousandths = |i: usize| {
            (object["box"][i].as_f64().unwrap() * 1000.0 / [150.0, 67.0][i % 2]).round() as u32
        };
        assert_eq!(row["bbox_2d"], json!([0, 1, 2, 3].map(thousandths)));
        assert!(
            (row["score"].as_f64().unwrap() - object["score"].as_f64().unwrap()).abs() <= 0.005
        );
    }
    assert_holds(
        &zoom,
        &[
            "image_4 is the part [147, 0, 653, 1000] of image_1",
            "76 x 67 pixels",
        ],
    );
    let read = tool(&["ocr", "wide.png"])["text"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_holds(
        &ocr,
        &[
            "The text in image_1:",
            &String::from_iter(read.chars().take(20)),
        ],
    );
    // The overlay stands for the picture under it.
    assert_holds(
        &depth,
        &[
            "The depth of image_1 is in metres",
            "nearest first:\nfound_rocket number",
        ],
    );
    let motion = tool(&["camera", "wide.png", "tall.png"])["words"].clone();
    assert_holds(&camera, &["image_1, image_2.", motion.as_str().unwrap()]);
    assert_holds(
        &text_search,
        &["Espresso", "Page: url_1", "Summary: A page on espresso."],
    );
    assert_holds(
        &image_search,
        &["Espresso", "Page: url_1", "Picture: image_7"],
    );
    assert_holds(
        &visit,
        &["Evidence: patented in 1884\nSummary: It was 1884."],
    );
    assert_holds(
        &code,
        &[&format!("Output:\ncount {} views 2 string", found.len())],
    );

    let pictures = (1..=7).map(|number| format!("image_{number}"));
    let results = [
        "found_rocket",
        "text_of_image_1",
        "depth_of_image_1",
        "cameras",
        "url_1",
    ];
    let names = Vec::from_iter(pictures.chain(results.map(String::from)));
    assert_eq!(field(&outcome["details"]["memory"], "name"), names);
    let inventory = code.split_once("Inventory:").unwrap().1;
    assert!(
        names.iter().all(|name| inventory.contains(name)),
        "{inventory}"
    );
    assert_eq!(pictures_in(asking.agent_requests().last().unwrap()), 7);
    assert_eq!(
        field(&outcome["steps"], "title").join(" "),
        "thought ground zoom ocr depth camera text_search image_search visit code thought answer"
    );

    let requests = asking.server.requests();
    let coder = requests.iter().rfind(|request| !is_agent(request)).unwrap();
    let catalogue = coder.body["messages"].to_string();
    assert_holds(
        &catalogue,
        &[
            "found_rocket: array of found objects",
            "cameras: Trajectory",
        ],
    );
    assert!(
        !catalogue.contains(QUESTION) && !catalogue.contains("1884") && pictures_in(coder) == 0
    );
}

#[test]
fn boxes_found_in_a_crop_are_cited_in_the_questions_picture() {
    let asking = Asking::unaided(vec![
        call(
            "zoom",
            json!({"image": "image_1", "box": [400, 0, 1000, 1000]}),
        ),
        call("ground", json!({"image": "image_2", "query": "Rocket"})),
        say("<answer>{{found_rocket: 99}}</answer>"),
        say("<answer>[{{found_rocket: 2, 1}}]</answer>"),
    ]);
    let outcome = asking.ask(&["--param", "padding=0"]);
    let shown = rows(&asking.observations()[1]);
    for row in &shown {
        let [within, whole] = ["bbox_2d", "in_image_1"].map(|key| row[key][0].as_f64().unwrap());
        assert!((400.0 + 0.6 * within - whole).abs() <= 1.0, "{row}");
    }
    let cited = [1, 0].map(|i| json!({"bbox_2d": shown[i]["in_image_1"], "label": "Rocket"}));
    assert_eq!(outcome["answer"], json!(cited).to_string());
    assert_eq!(
        outcome["details"]["detections"][0]["box"],
        shown[0]["in_image_1"]
    );
    let last = asking.agent_requests().pop().unwrap().body.to_string();
    assert_holds(&last, &["found_rocket has no object 99"]);
}

#[test]
fn the_papers_params_show_no_numbers() {
    let ground = call("ground", json!({"image": "image_1", "query": "rocket"}));
    let asking = Asking::unaided(vec![
        ground,
        call("depth", json!({"image": "image_1"})),
        say("2"),
        say("<answer>3"),
    ]);
    assert_eq!(asking.ask(&["--preset", "agent-paper"])["answer"], "3");
    let seen = asking.observations().concat();
    assert_holds(&seen, &["bbox_2d", "brighter is nearer"]);
    assert!(
        !seen.contains("score") && !seen.contains("median") && !seen.contains("{{"),
        "{seen}"
    );
    assert_eq!(asking.agent_requests()[0].body["temperature"], 0.7);
}

#[test]
fn a_failed_summary_or_extract_is_admitted_and_the_source_is_shown() {
    let turns = vec![
        call("text_search", json!({"query": "zeppelin"})),
        call("text_search", json!({"query": "espresso"})),
        call(
            "visit",
            json!({"urls": ["corpus:///long.txt", "corpus:///none.txt"], "goal": "height of the lighthouse"}),
        ),
        say("B"),
    ];
    let asking = Asking::new(turns, |_| say("I would rather not."));
    add_corpus(&asking.scratch);
    let filler = "Nothing of note happened on that day.\n".repeat(1000);
    asking.scratch.write(
        "corpus/long.txt",
        format!("{filler}The lighthouse is 41 m high.\n{filler}"),
    );
    asking.ask(&["--corpus", "corpus"]);
    let [nothing, search, visit] = asking.observations().try_into().unwrap();
    assert_holds(&nothing, &["Nothing was found"]);
    assert_holds(&search, &["1884", "No summary could be made"]);
    assert_holds(
        &visit,
        &[
            "No evidence could be extracted",
            "41 m high",
            "Error:",
            "none.txt",
        ],
    );
    assert!(visit.len() < 4000);
}

#[test]
fn only_the_newest_pictures_are_shown_beyond_k() {
    let zoom = |x: u32| {
        call(
            "zoom",
            json!({"image": "image_1", "box": [x, 0, 1000, 1000]}),
        )
    };
    let asking = Asking::unaided(vec![zoom(100), zoom(200), zoom(300), say("A")]);
    asking.ask(&["--frames", "3"]);
    assert_eq!(
        Vec::from_iter(asking.agent_requests().iter().map(pictures_in)),
        [1, 2, 3, 3]
    );
    let hidden = asking
        .observations()
        .into_iter()
        .map(|text| text.contains("no room to show"));
    assert_eq!(Vec::from_iter(hidden), [true, false, false]);
}

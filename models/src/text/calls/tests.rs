//! Each syntax's grammar and parser against each other, over a vocabulary of bytes and markers.

#[path = "../../../tests/models/tool_schemas.rs"]
mod tool_schemas;

use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};
use rand::prelude::*;
use serde_json::{Value, json};
use tool_schemas::{bounded_tools, is_valid_call};

use super::*;
use crate::text::template::spaced_json;
use crate::types::{Request, ToolChoice};

/// With whether its markers are control tokens, as Gemma's are and Qwen's are not.
const FORMATS: [(Syntax, bool); 7] = [
    (Syntax::Hermes, false),
    (Syntax::Hermes, true),
    (Syntax::Xml, false),
    (Syntax::Xml, true),
    (Syntax::Gemma, false),
    (Syntax::Gemma, true),
    (Syntax::Plain, false),
];
const END: u32 = 256;
/// Tokens that span the grammar's lexemes, as a real vocabulary's do.
const WORDS: [&str; 9] = [
    "</parameter>",
    "\n</",
    ">\n",
    "\"}}\n",
    "\", \"",
    "{\"",
    "{\"tool\":",
    "],",
    "猫",
];

struct Bench {
    format: CallFormat,
    /// Each token as a transcript shows it.
    spellings: Vec<Vec<u8>>,
    factory: ParserFactory,
}

impl Bench {
    fn new((syntax, control): (Syntax, bool)) -> Self {
        let markers = syntax.markers();
        let spell = |mark: &[u8]| {
            let mark = if control { mark } else { &[] };
            let bytes = (0..=255).map(|byte| vec![byte]).chain([b"\xFFend".into()]);
            let markers = markers.iter().map(|text| [mark, text.as_bytes()].concat());
            Vec::from_iter(bytes.chain(markers).chain(WORDS.map(Vec::from)))
        };
        let words = spell(&[TokTrie::SPECIAL_TOKEN_MARKER]);
        let trie = TokTrie::from(&TokRxInfo::new(words.len() as u32, END), &words);
        let environment: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&environment).unwrap();
        factory.quiet();
        let control_id = |text: &str| {
            let index = markers.iter().position(|marker| *marker == text)?;
            control.then_some(END + 1 + index as u32)
        };
        Self {
            format: CallFormat::new(syntax, control_id, &[END]),
            spellings: spell(TOKEN_MARK.to_string().as_bytes()),
            factory,
        }
    }

    fn matcher(&self, request: &Request) -> Matcher {
        let lark = self.format.grammar(request, false).unwrap();
        let parser = (self.factory).create_parser(TopLevelGrammar::from_lark(lark.clone()));
        Matcher::new(Ok(parser.unwrap_or_else(|error| panic!("{error}\n{lark}"))))
    }

    /// Whether a model may write the transcript, in its longest tokens, and stop.
    fn allows(&self, request: &Request, transcript: &str) -> bool {
        let (mut matcher, mut rest) = (self.matcher(request), transcript.as_bytes());
        while !rest.is_empty() {
            let fitting = (0..).zip(&self.spellings);
            let fitting = fitting.filter(|(_, spelling)| rest.starts_with(spelling));
            let (token, spelling) = fitting.max_by_key(|(_, spelling)| spelling.len()).unwrap();
            if matcher.validate_tokens(&[token]).unwrap() == 0 {
                return false;
            }
            matcher.consume_token(token).unwrap();
            rest = &rest[spelling.len()..];
        }
        matcher.is_accepting().unwrap()
    }

    /// A reply of random allowed tokens. It favours those that end things.
    fn ramble(&self, mut matcher: Matcher, random: &mut StdRng) -> String {
        let mut bytes = Vec::new();
        let weight = |&token: &u32| match u8::try_from(token) {
            Ok(b'"' | b']' | b'}' | b',' | b':' | b'.' | b'>' | b'\n') | Err(_) => 12,
            Ok(_) => 1,
        };
        while !matcher.is_stopped() {
            let mask = matcher.compute_mask_or_eos().unwrap();
            let tokens = 0..self.spellings.len() as u32;
            let allowed = Vec::from_iter(tokens.filter(|&token| mask.is_allowed(token)));
            let token = *allowed.choose_weighted(random, weight).unwrap();
            if token == END {
                break;
            }
            // The engine asks in both ways.
            assert_eq!(matcher.validate_tokens(&[token]).unwrap(), 1);
            matcher.consume_token(token).unwrap();
            bytes.extend(&self.spellings[token as usize]);
        }
        String::from_utf8(bytes).unwrap()
    }

    /// As the family's chat template writes them.
    fn write(&self, calls: &[Call]) -> String {
        let format = &self.format;
        let (open, close) = (&format.open.in_transcript, &format.close.in_transcript);
        let write = |(name, arguments): &Call| match format.syntax {
            Syntax::Plain => plain_call(name, arguments),
            Syntax::Hermes => {
                let call = json!({"name": name, "arguments": arguments});
                format!("{open}\n{}\n{close}", spaced_json(&call))
            }
            Syntax::Xml => {
                let parameter = |(key, value): (&String, &Value)| {
                    let text = value.as_str().map_or(spaced_json(value), Into::into);
                    format!("<parameter={key}>\n{text}\n</parameter>\n")
                };
                let body: String = arguments
                    .as_object()
                    .unwrap()
                    .iter()
                    .map(parameter)
                    .collect();
                format!("{open}\n<function={name}>\n{body}</function>\n{close}")
            }
            Syntax::Gemma => format!("{open}call:{name}{}{close}", self.gemma_value(arguments)),
        };
        let between = if format.syntax == Syntax::Gemma {
            ""
        } else {
            "\n"
        };
        Vec::from_iter(calls.iter().map(write)).join(between)
    }

    fn gemma_value(&self, value: &Value) -> String {
        let quote = &self.format.quote.in_transcript;
        match value {
            Value::String(text) => format!("{quote}{text}{quote}"),
            Value::Array(items) => {
                let items = items.iter().map(|item| self.gemma_value(item));
                format!("[{}]", Vec::from_iter(items).join(","))
            }
            Value::Object(fields) => {
                let mut fields = Vec::from_iter(fields);
                fields.sort_by_key(|(key, _)| key.to_lowercase());
                let member = |(key, field)| format!("{key}:{}", self.gemma_value(field));
                format!(
                    "{{{}}}",
                    Vec::from_iter(fields.into_iter().map(member)).join(",")
                )
            }
            scalar => scalar.to_string(),
        }
    }
}

fn offering(tools: &Value, choice: ToolChoice) -> Request {
    let mut request = Request::new(Vec::new(), 1);
    (request.tools, request.tool_choice) = (serde_json::from_value(tools.clone()).unwrap(), choice);
    request
}

fn open_tool() -> Value {
    json!({"name": "code", "parameters": {"required": ["source"], "properties": {
        "source": {"type": "string"},
        "values": {"type": "array"},
        "names": {"type": "object", "additionalProperties": {"type": "string"}},
    }}})
}

/// `make fuzz` gives a fresh seed, as it does to proptest.
fn seeded(usual: u64) -> StdRng {
    let fresh = std::env::var("PROPTEST_RNG_SEED").map(|seed| seed.parse().unwrap());
    StdRng::seed_from_u64(fresh.unwrap_or(usual))
}

fn awkward_text(random: &mut StdRng) -> String {
    let pieces = [
        "a",
        "7",
        " ",
        "\n",
        "\"",
        "\\",
        "{",
        "}",
        "[",
        "]",
        ",",
        ":",
        "<",
        ">",
        "|",
        "猫",
        "🦜",
        "null",
        "True",
        "</function>",
        "<tool_call>",
        "</tool_call>",
        "{\"tool\"",
        "call:",
        "```",
    ];
    let count = random.random_range(0..6);
    (0..count)
        .map(|_| *pieces.choose(random).unwrap())
        .collect()
}

fn any_value(random: &mut StdRng, depth: usize) -> Value {
    let count = random.random_range(0..3);
    match random.random_range(0..if depth < 3 { 7 } else { 5 }) {
        0 => Value::Null,
        1 => random.random::<bool>().into(),
        2 => random.random_range(-1000..1000).into(),
        3 => random.random_range(-9.0..9.0).into(),
        4 => awkward_text(random).into(),
        5 => (0..count).map(|_| any_value(random, depth + 1)).collect(),
        _ => (0..count)
            .map(|key| (format!("k{key}"), any_value(random, depth + 1)))
            .collect(),
    }
}

#[test]
fn written_calls_are_allowed_and_read_back() {
    let (tools, random) = (json!([open_tool()]), &mut seeded(1));
    for bench in FORMATS.map(Bench::new) {
        for _ in 0..40 {
            let mut call = |_| {
                let (values, name) = (any_value(random, 0), awkward_text(random));
                let arguments = json!({"source": awkward_text(random), "values": [values], "names": {"x": name}});
                ("code".to_owned(), arguments)
            };
            let calls = [0, 1].map(&mut call);
            let calls = &calls[random.random_range(0..2)..];
            let (lead, choice) = match random.random() {
                true => ("I {will} <look>. ", ToolChoice::Auto),
                false => ("", ToolChoice::Required),
            };
            let (request, written) = (offering(&tools, choice), bench.write(calls));
            let written = format!("{lead}{written}");
            assert!(bench.allows(&request, &written), "{written}");
            assert_eq!(bench.format.opening(&written).unwrap().start, lead.len());
            let parsed = bench.format.parse(&written, &request.tools);
            assert_eq!(parsed, (calls.to_vec(), None), "{written}");
        }
    }
}

#[test]
fn whatever_the_grammar_allows_is_read_as_valid_calls() {
    let (mut tools, random) = (bounded_tools(), &mut seeded(2));
    let note = json!({"required": ["text"], "properties": {"text": {"type": "string"}}});
    (tools.as_array_mut().unwrap()).push(json!({"name": "note", "parameters": note}));
    for bench in FORMATS.map(Bench::new) {
        let mut named = std::collections::BTreeSet::new();
        for choice in [ToolChoice::Auto, ToolChoice::Required] {
            let request = offering(&tools, choice.clone());
            let matcher = bench.matcher(&request);
            for _ in 0..60 {
                let written = bench.ramble(matcher.deep_clone(), random);
                let (calls, problem) = bench.format.parse(&written, &request.tools);
                assert_eq!(problem, None, "{written}");
                assert!(choice == ToolChoice::Auto || !calls.is_empty(), "{written}");
                for (name, arguments) in calls {
                    assert!(is_valid_call(&tools, &name, &arguments), "{written}");
                    named.insert(name);
                }
            }
        }
        assert_eq!(named.len(), 5, "{:?}", bench.format.syntax);
    }
}

#[test]
fn the_grammar_refuses_what_the_schema_or_the_choice_rules_out() {
    let tools = bounded_tools();
    let zoom = |image, last| {
        (
            "zoom".into(),
            json!({"image": image, "box": [0, 0, 9, last]}),
        )
    };
    let (good, wait) = (zoom("image_1", 9), ("wait".to_owned(), json!({})));
    let wrong = [
        zoom("image_2", 9),
        zoom("image_1", 1001),
        ("zoom".into(), json!({"image": "7"})),
        ("wait".into(), json!({"seconds": 1})),
        ("sleep".into(), json!({})),
    ];
    for bench in FORMATS.map(Bench::new) {
        let texts = [
            "Blue.".into(),
            bench.write(std::slice::from_ref(&good)),
            bench.write(std::slice::from_ref(&wait)),
            bench.write(&[good.clone(), good.clone()]),
            format!("Hm.\n{}", bench.write(std::slice::from_ref(&good))),
            r#"{"colour": "red"}"#.into(),
        ];
        let check = |choice: ToolChoice, adjust: fn(&mut Request), expected: [u8; 6]| {
            let mut request = offering(&tools, choice.clone());
            adjust(&mut request);
            let allowed = (texts.each_ref()).map(|text| u8::from(bench.allows(&request, text)));
            assert_eq!(allowed, expected, "{:?} {choice:?}", bench.format.syntax);
        };
        let single = |request: &mut Request| request.parallel_calls = false;
        let typed = |request: &mut Request| {
            request.sampling.schema = Some(json!({
                "type": "object", "properties": {"colour": {}}, "additionalProperties": false,
            }))
        };
        check(ToolChoice::Auto, |_| {}, [1, 1, 1, 1, 1, 1]);
        check(ToolChoice::Auto, single, [1, 1, 1, 0, 1, 1]);
        check(ToolChoice::Auto, typed, [0, 1, 1, 1, 0, 1]);
        check(ToolChoice::None, |_| {}, [1, 0, 0, 0, 0, 1]);
        check(ToolChoice::None, typed, [0, 0, 0, 0, 0, 1]);
        check(ToolChoice::Required, |_| {}, [0, 1, 1, 1, 0, 0]);
        check(ToolChoice::Required, single, [0, 1, 1, 0, 0, 0]);
        check(ToolChoice::Named("zoom".into()), |_| {}, [0, 1, 0, 0, 0, 0]);
        for written in wrong.chunks(1).map(|call| bench.write(call)) {
            let request = offering(&tools, ToolChoice::Auto);
            assert!(!bench.allows(&request, &written), "{written}");
        }
    }
}

#[test]
fn a_call_that_is_cut_anywhere_is_whole_or_reported() {
    let arguments = json!({"source": "a = \"猫\"\n", "values": [12, {"k": null}]});
    let (call, request) = (
        ("code".into(), arguments),
        offering(&json!([open_tool()]), ToolChoice::Auto),
    );
    for bench in FORMATS.map(Bench::new) {
        let written = format!("Hm. {}", bench.write(std::slice::from_ref(&call)));
        for start in written.char_indices().map(|(end, _)| &written[..end]) {
            let (calls, problem) = bench.format.parse(start, &request.tools);
            if bench.format.opening(start).is_none() {
                assert_eq!(bench.format.clear_of_opening(start), start.len().min(4));
                assert_eq!((calls, problem), (Vec::new(), None));
            } else if problem.is_none() {
                assert_eq!(calls, std::slice::from_ref(&call), "{start}");
            }
        }
    }
}

#[test]
fn no_text_makes_a_parser_panic() {
    let (request, random) = (offering(&bounded_tools(), ToolChoice::Auto), &mut seeded(3));
    let call = (
        "plan".into(),
        json!({"steps": [{"at": [true, "猫"]}], "version": "x"}),
    );
    for bench in FORMATS.map(Bench::new) {
        let sound = Vec::from_iter(bench.write(&[call.clone(), call.clone()]).chars());
        let mut problems = 0;
        for _ in 0..1000 {
            let mut damaged = sound.clone();
            for _ in 0..random.random_range(1..5) {
                let start = random.random_range(0..damaged.len());
                let end = damaged.len().min(start + random.random_range(0..9));
                damaged.splice(start..end, awkward_text(random).chars());
            }
            let text = String::from_iter(damaged);
            let (calls, problem) = bench.format.parse(&text, &request.tools);
            assert!(calls.iter().all(|(_, arguments)| arguments.is_object()));
            assert!(text.is_char_boundary(bench.format.clear_of_opening(&text)));
            problems += usize::from(problem.is_some());
        }
        assert!((300..1000).contains(&problems), "{problems}");
        let deep = bench.write(&[("zoom".into(), json!({"box": [1]}))]);
        let (calls, problem) =
            (bench.format).parse(&deep.replace('[', &"[".repeat(100_000)), &request.tools);
        assert!(problem.is_some() || !calls[0].1["box"].is_array());
    }
}

#[test]
fn a_spelled_control_token_opens_no_call() {
    let format = Bench::new((Syntax::Gemma, true)).format;
    let spelled = "<|tool_call>call:wait{}<tool_call|>";
    assert_eq!(format.parse(spelled, &[]), (Vec::new(), None));
}

#[test]
fn only_the_schema_tells_what_an_xml_parameter_is() {
    let format = Bench::new((Syntax::Xml, false)).format;
    let request = offering(&bounded_tools(), ToolChoice::Auto);
    for (key, written, value) in [
        ("query", "7", json!("7")),
        ("query", "None", json!("None")),
        ("query", " a\n", json!(" a\n")),
        ("kind", "3", json!(3)),
        ("kind", "None", Value::Null),
        ("safe", "True", json!(true)),
        ("safe", "false", json!(false)),
    ] {
        let call = format!(
            "<tool_call>\n<function=zoom.text-search>\n<parameter={key}>\n{written}\n</parameter>\n</function>"
        );
        assert_eq!(
            format.parse(&call, &request.tools).0[0].1,
            json!({key: value})
        );
    }
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused_by_its_tools_name() {
    for (schema, cause) in [
        (json!({"not": {"type": "null"}}), "not is not supported"),
        (json!({"type": "colour"}), "\"colour\" is not a type"),
        (json!({"$ref": "#/nowhere"}), "leads nowhere"),
        (json!({"$ref": "#/properties/a"}), "go on too long"),
        (json!({"enum": []}), "no value"),
    ] {
        let tools = json!([{"name": "odd", "parameters": {"properties": {"a": schema}}}]);
        for syntax in [Syntax::Xml, Syntax::Gemma] {
            let format = CallFormat::new(syntax, |_| None, &[]);
            let error = format.grammar(&offering(&tools, ToolChoice::Auto), false);
            let message = error.unwrap_err().to_string();
            assert!(
                message.contains("the tool odd") && message.contains(cause),
                "{message}"
            );
        }
    }
}

#[test]
fn references_that_multiply_and_lead_to_no_value_are_refused() {
    let level = |level: usize| json!({"$ref": format!("#/$defs/{level}")});
    let mut parameters = json!({"properties": {"a": level(7)}, "$defs": {"0": {"enum": []}}});
    for below in 0..7 {
        parameters["$defs"][(below + 1).to_string()] = json!({"anyOf": vec![level(below); 40]});
    }
    let tools = json!([{"name": "odd", "parameters": parameters}]);
    for syntax in [Syntax::Xml, Syntax::Gemma] {
        let format = CallFormat::new(syntax, |_| None, &[]);
        let error = format.grammar(&offering(&tools, ToolChoice::Auto), false);
        assert!(error.unwrap_err().to_string().contains("go on too long"));
    }
}

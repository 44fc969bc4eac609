//! Renders a checkpoint's Jinja chat template in the environment that transformers gives it.

use std::fmt::Write;
use std::io;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind, Value, context};
use serde::{Deserialize, Serialize};
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use super::Tokenizer;
use crate::checkpoint::Checkpoint;
use crate::types::{Error, Result};

const NAME: &str = "chat template";

pub struct ChatTemplate {
    environment: Environment<'static>,
}

impl ChatTemplate {
    /// Looks where transformers does, the newest convention first.
    pub fn open(
        checkpoint: &Checkpoint,
        tokenizer: &Tokenizer,
        thinking: Option<bool>,
    ) -> Result<Self> {
        #[derive(Deserialize)]
        struct Wrapped {
            chat_template: String,
        }
        let source = if checkpoint.has("chat_template.jinja") {
            checkpoint.text("chat_template.jinja")?
        } else if checkpoint.has("chat_template.json") {
            checkpoint
                .json::<Wrapped>("chat_template.json")?
                .chat_template
        } else if let Some(source) = tokenizer
            .setting("chat_template")
            .and_then(|value| value.as_str())
        {
            source.into()
        } else {
            return Err(checkpoint.error("there is no chat template; choose an instruction-tuned model, or add chat_template.jinja"));
        };
        let mut template = Self::new(&source)
            .map_err(|error| checkpoint.error(format!("cannot read the chat template: {error}")))?;
        for (role, token) in tokenizer.named_tokens() {
            template
                .environment
                .add_global(role.to_string(), token.to_string());
        }
        if let Some(thinking) = thinking {
            template.environment.add_global("enable_thinking", thinking);
        }
        Ok(template)
    }

    fn new(source: &str) -> Result<Self, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()?,
        );
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", to_json);
        environment.add_filter("string", python_text);
        environment.set_formatter(|output, _, value| Ok(output.write_str(&python_text(value))?));
        environment.add_function("raise_exception", |message: String| {
            Err::<Value, _>(invalid(message))
        });
        environment.add_function("strftime_now", |format: String| {
            let mut text = String::new();
            write!(text, "{}", chrono::Local::now().format(&format))
                .map(|()| text)
                .map_err(invalid)
        });
        // `generation` blocks only mark what training takes its loss on.
        let marker =
            regex::Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})").map_err(invalid)?;
        environment.add_template_owned(
            NAME,
            marker.replace_all(source, "${1}${2}with${3}").into_owned(),
        )?;
        Ok(Self { environment })
    }

    /// With `cue`, the text ends by opening the assistant's turn. `variables` hide the globals.
    pub fn render(
        &self,
        messages: &serde_json::Value,
        tools: &[serde_json::Value],
        cue: bool,
        variables: &serde_json::Map<String, serde_json::Value>,
    ) -> Result<String> {
        let context = context! {
            messages => Value::from(Serde(messages)),
            tools => Value::from(Serde((!tools.is_empty()).then_some(tools))),
            add_generation_prompt => cue,
            ..Serde(variables)
        };
        let rendered = self
            .environment
            .get_template(NAME)
            .and_then(|template| template.render(context));
        rendered.map_err(|error| {
            Error::Request(format!(
                "the model's chat template refused the message: {error}"
            ))
        })
    }
}

fn invalid(cause: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// As Python's `str`.
fn python_text(value: &Value) -> String {
    match f64::try_from(value.clone()) {
        Ok(number) if value.is_number() && !value.is_integer() => python_float(number),
        _ => value.to_string(),
    }
}

/// Rust turns to an exponent where Python does, but gives it no plus sign and no leading zero.
fn python_float(number: f64) -> String {
    let text = format!("{number:?}");
    match (text.split_once('e')).map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

/// As Python's `json.dumps` with `ensure_ascii=False`. Jinja's own filter escapes for HTML.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let mut bytes = Vec::new();
    match options.get::<Option<usize>>("indent")? {
        Some(indent) => value.serialize(&mut Serializer::with_formatter(
            &mut bytes,
            PrettyFormatter::with_indent(&vec![b' '; indent.min(64)]),
        )),
        None => value.serialize(&mut Serializer::with_formatter(&mut bytes, Spaced)),
    }
    .map_err(invalid)?;
    String::from_utf8(bytes).map_err(invalid)
}

/// As `tojson` writes it.
pub fn spaced_json(value: &serde_json::Value) -> String {
    let mut bytes = Vec::new();
    let written = value.serialize(&mut Serializer::with_formatter(&mut bytes, Spaced));
    written.expect("a JSON value can be written to memory");
    String::from_utf8_lossy(&bytes).into()
}

/// One line, with a space after each comma and colon.
struct Spaced;

impl Formatter for Spaced {
    fn write_f64<W: ?Sized + io::Write>(&mut self, writer: &mut W, number: f64) -> io::Result<()> {
        writer.write_all(python_float(number).as_bytes())
    }

    fn begin_array_value<W: ?Sized + io::Write>(
        &mut self,
        writer: &mut W,
        first: bool,
    ) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(
        &mut self,
        writer: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render(source: &str) -> Result<String> {
        ChatTemplate::new(source).unwrap().render(
            &json!([{"z": "<é>", "a": [1, 2]}, {"z": " x y "}]),
            &[],
            true,
            &Default::default(),
        )
    }

    #[test]
    fn templates_behave_as_under_transformers() {
        for (source, expected) in [
            ("{{ messages[0] | tojson }}", r#"{"z": "<é>", "a": [1, 2]}"#),
            ("{{ messages[0].a | tojson(indent=1) }}", "[\n 1,\n 2\n]"),
            ("  {% if true %}\nx\n  {% endif %}\n", "x\n"),
            (
                "{{ messages[::-1][0].z.strip().split(' ')[1] }}{{ messages[1].absent }}",
                "y",
            ),
            (
                "{% for m in messages %}{{ 'a' in m }}{% break %}{% endfor %}",
                "True",
            ),
            ("a {%- generation -%} b {% endgeneration %}", "ab "),
            (
                "{{ 0.00001 }} {{ 1.5e20 | string }} {{ [0.0001, 2.0, 1e16, 3] | tojson }} {{ 3 }}",
                "1e-05 1.5e+20 [0.0001, 2.0, 1e+16, 3] 3",
            ),
            ("{{ strftime_now('%Y') | length }}", "4"),
        ] {
            assert_eq!(render(source).unwrap(), expected, "{source}");
        }
    }

    #[test]
    fn a_template_can_refuse_a_message() {
        let error = render("{{ raise_exception('roles must alternate') }}").unwrap_err();
        assert!(error.is_request_fault() && error.to_string().contains("roles must alternate"));
    }
}

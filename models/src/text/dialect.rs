//! What a chat template can show, found by giving it samples. Families' templates change between
//! releases and fine-tunes, and most drop in silence what they do not know.

use serde_json::{Value, json};

use super::calls::Syntax;
use super::template::ChatTemplate;
use crate::types::Tool;

pub struct Dialect {
    pub syntax: Syntax,
    pub shows_system: bool,
    /// Whether it refuses two user turns in a row.
    pub alternates: bool,
    pub shows_images_in_results: bool,
    /// What it adds to open the reply.
    pub cue: String,
}

impl Dialect {
    /// `image` is the template's placeholder for one.
    pub fn of(template: &ChatTemplate, image: &str) -> Self {
        let text = |text: &str| json!({"type": "text", "text": text});
        let user = json!({"role": "user", "content": [text("sample_question")]});
        let render = |messages: Value, tools: &[Value], cue| {
            template
                .render(&messages, tools, cue, &Default::default())
                .unwrap_or_default()
        };

        let tool = Tool {
            name: "sample_tool".into(),
            description: "sample_description".into(),
            parameters: json!({"type": "object", "properties": {"key": {"type": "string"}}}),
        };
        let function = json!({"name": tool.name, "arguments": {"key": "value"}});
        let call = json!({"id": "id", "type": "function", "function": function});
        let with_result = |content: Value| {
            let messages = json!([
                user,
                {"role": "assistant", "content": "", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "id", "name": tool.name, "content": content},
            ]);
            render(messages, &[tool.declaration()], true)
        };
        let shown = with_result("sample_result".into());
        let signs = [
            (Syntax::Hermes, "<tool_call>\n{\"name\": \"sample_tool\""),
            (Syntax::Xml, "<tool_call>\n<function=sample_tool>"),
            (Syntax::Gemma, "<|tool_call>call:sample_tool{"),
        ];
        let known = signs.into_iter().find(|(_, sign)| {
            [sign, "sample_description", "sample_result"]
                .iter()
                .all(|part| shown.contains(part))
        });
        let pictured = with_result(json!([text("sample_result"), {"type": "image"}]));

        let system = json!({"role": "system", "content": [text("sample_rules")]});
        let (cued, bare) = (
            render(json!([user]), &[], true),
            render(json!([user]), &[], false),
        );
        Self {
            syntax: known.map_or(Syntax::Plain, |(syntax, _)| syntax),
            shows_system: render(json!([system, user]), &[], true).contains("sample_rules"),
            alternates: render(json!([user, user]), &[], true).is_empty(),
            shows_images_in_results: pictured.contains(image) && pictured.contains("sample_result"),
            cue: cued.strip_prefix(&bare).unwrap_or_default().into(),
        }
    }
}

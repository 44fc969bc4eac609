//! The host API's types, as much of them as a brief has room for.

use std::collections::HashSet;

use vlrig_runtime::HOST_API_TYPES;

use super::tokens_in;

/// The lines that enclose the web, perception and agent declarations.
const TOOLS_REGION: [&str; 2] = ["  // #region tools\n", "  // #endregion tools\n"];
const LEFT_OUT: &str = "  // The web, perception and agent functions are left out for room.\n";

/// The tools' types may take all of `room` if one of the parent's `scripts` imports them. Otherwise
/// they go once the types would take over half of it.
pub fn types<'a>(room: usize, mut scripts: impl Iterator<Item = &'a str>) -> String {
    let Some([before, tools, after]) = sections() else {
        return HOST_API_TYPES.into();
    };
    let names: HashSet<_> = declared(tools).collect();
    let uses_tools = scripts.any(|script| imported(script).any(|name| names.contains(name)));
    let allowed = if uses_tools { room } else { room / 2 };
    if tokens_in(HOST_API_TYPES) <= allowed {
        HOST_API_TYPES.into()
    } else {
        [before, LEFT_OUT, after].concat()
    }
}

fn sections() -> Option<[&'static str; 3]> {
    let (before, rest) = HOST_API_TYPES.split_once(TOOLS_REGION[0])?;
    let (tools, after) = rest.split_once(TOOLS_REGION[1])?;
    Some([before, tools, after])
}

fn declared(types: &str) -> impl Iterator<Item = &str> {
    let exports = types.lines().filter_map(|it| it.strip_prefix("  export "));
    exports.filter_map(|export| words(export).nth(1))
}

/// The names that a script may take from "vlrig". Without a list of them, any of its words is one.
fn imported(script: &str) -> impl Iterator<Item = &str> {
    let mentions = ["\"vlrig\"", "'vlrig'"]
        .into_iter()
        .flat_map(|module| script.match_indices(module));
    let lists: Option<Vec<_>> = mentions
        .map(|(at, _)| {
            let clause = script[..at].trim_end().strip_suffix("from")?.trim_end();
            Some(clause.strip_suffix('}')?.rsplit_once('{')?.1)
        })
        .collect();
    lists.unwrap_or(vec![script]).into_iter().flat_map(words)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_holds_the_tools_and_nothing_that_every_harness_needs() {
        let [before, tools, after] = sections().unwrap();
        let has = |types, name| declared(types).any(|own| own == name);
        for name in ["textSearch", "ground", "Box", "runCode", "step"] {
            assert!(has(tools, name), "{name}");
        }
        assert!(has(before, "generate") && has(before, "prosody") && has(after, "RequestError"));
    }

    #[test]
    fn the_tools_stay_for_a_script_that_imports_one_while_they_fit() {
        let whole = tokens_in(HOST_API_TYPES);
        let keeps = |room, script| types(room, [script].into_iter()) == HOST_API_TYPES;
        let plain = r#"import { generate } from "vlrig"; const step = 2;"#;
        assert!(keeps(2 * whole, plain) && !keeps(2 * whole - 1, plain));
        for script in [
            "import {\n  chat,\n  ground as find,\n} from 'vlrig';",
            r#"import * as host from "vlrig"; host.visit(url);"#,
        ] {
            assert!(
                keeps(whole, script) && !keeps(whole - 1, script),
                "{script}"
            );
        }
    }
}

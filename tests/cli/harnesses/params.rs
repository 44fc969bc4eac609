//! Declaring params, and overriding them with `--param`.

use serde_json::json;

use crate::script::Rig;

const WITH_PARAMS: &str = r#"import { settings } from "vlrig";
export const params = {
  count: { type: "integer", default: 2, min: 1, max: 8 },
  weight: { type: "number", default: 0.5, min: 0 },
  twice: { type: "boolean", default: false },
  tone: { type: "string", default: "dry", choices: ["dry", "warm"] },
  hint: { type: "string", default: "" },
};
const atLoad = settings(params);
export const answer = () => ({ reply: "", details: atLoad });"#;

#[test]
fn params_are_read_as_their_declared_types() {
    let flags = ["count=8", "twice=true", "tone=warm", "hint=12"].map(|param| ["--param", param]);
    let expected =
        json!({ "count": 8, "weight": 0.5, "twice": true, "tone": "warm", "hint": "12" });
    assert_eq!(
        Rig::with_harness(WITH_PARAMS).ok(flags.as_flattened())["details"],
        expected
    );
}

#[test]
fn a_wrong_param_is_wrong_usage() {
    let rig = Rig::with_harness(WITH_PARAMS);
    for (param, message) in [
        ("count=9", "an integer from 1 to 8"),
        ("count=1.5", "an integer from 1 to 8"),
        ("weight=inf", "a number of at least 0"),
        ("twice=yes", "true or false"),
        ("tone=cold", "one of dry, warm"),
        ("cuont=1", "no param \"cuont\"; it has count, weight"),
    ] {
        let error = rig.refusal(&["--param", param], 2);
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_wrong_declaration_is_the_harnesss_fault() {
    for (declaration, message) in [
        ("4", "expected an object such as"),
        (
            "{ type: 'integer', default: 9, max: 8 }",
            "default must be an integer of at most 8",
        ),
        (
            "{ type: 'integer', default: 1, minimum: 0 }",
            "unknown field `minimum`",
        ),
    ] {
        let source = format!(
            "export const params = {{ n: {declaration} }};\nexport const answer = () => '';"
        );
        let error = Rig::with_harness(&source).refusal(&[], 1);
        assert!(error.contains(message), "{error}");
    }
}

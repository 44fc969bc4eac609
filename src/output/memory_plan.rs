//! The memory plan, as a table.

use vlrig_models::{Grant, MemoryPlan, Role};

fn mebibytes(bytes: u64) -> String {
    match bytes {
        0 => "-".into(),
        _ => bytes.div_ceil(1 << 20).to_string(),
    }
}

fn row(grant: &Grant) -> [String; 9] {
    let holds = match (grant.kv_cache_tokens, grant.speech_slots) {
        (0, 0) => String::new(),
        (0, 1) => "1 window".into(),
        (0, slots) => format!("{slots} windows"),
        (tokens, _) => format!("{tokens} tokens"),
    };
    [
        grant.role.map_or("second VLM", Role::key).into(),
        grant.name.clone(),
        if grant.resident {
            "resident"
        } else {
            "takes turns"
        }
        .into(),
        mebibytes(grant.weights_bytes),
        mebibytes(grant.kv_cache_bytes + grant.speech_bytes),
        mebibytes(grant.visual_bytes + grant.encoding_bytes),
        mebibytes(grant.graph_bytes),
        mebibytes(grant.activation_bytes),
        holds,
    ]
}

pub fn table(plan: &MemoryPlan) -> String {
    let header = [
        "Role",
        "Model",
        "",
        "Weights",
        "KV pool",
        "Visual",
        "Graphs",
        "Activations",
        "The pool holds",
    ];
    let rows = Vec::from_iter(
        std::iter::once(header.map(String::from)).chain(plan.models.iter().map(row)),
    );
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let line = |row: &[String; 9]| {
        let cell = |(column, cell): (usize, &String)| match column {
            3..=7 => format!("{cell:>0$}", width(column)),
            _ => format!("{cell:0$}", width(column)),
        };
        Vec::from_iter(row.iter().enumerate().map(cell))
            .join("  ")
            .trim_end()
            .to_owned()
    };
    let device = &plan.device;
    let mut lines = vec![format!(
        "{}: {} MiB free of {}. The budget is {} MiB, with a margin of {} MiB.",
        device.name,
        device.free_bytes >> 20,
        device.total_bytes >> 20,
        plan.budget_bytes >> 20,
        plan.margin_bytes >> 20
    )];
    lines.extend(plan.notice.clone());
    lines.push(String::new());
    lines.extend(rows.iter().map(line));
    lines.push(
        "\nSizes are in MiB. Passes run one at a time, so only the largest activations count."
            .into(),
    );
    lines.extend(
        (plan.refused.iter()).map(|it| format!("Does not fit: {}: {}.", it.name, it.reason)),
    );
    lines.join("\n")
}

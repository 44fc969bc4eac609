//! The names that transformers and trainers give one tensor, and what a name says of its role.

/// What wrappers for compiling, sharding and checkpointing put into the names of a trained model.
const WRAPPERS: [&str; 3] = [
    "_orig_mod",
    "_fsdp_wrapped_module",
    "_checkpoint_wrapped_module",
];
/// They are small, and choose experts or set decays, so `--quantize` leaves them as they are.
const GATES: [&str; 5] = [
    "mlp.gate.weight",
    "router.proj.weight",
    "shared_expert_gate.weight",
    "in_proj_a.weight",
    "in_proj_b.weight",
];

/// The same for a tensor's old name and its new one, however deeply a trainer has nested it. A
/// prefix that ends in a dot keeps that dot, unless nothing is left of it.
pub fn canonical(name: &str) -> String {
    let mut parts = Vec::new();
    for part in name.split('.') {
        match part {
            "model" | "language_model" => {}
            "module" | "base_model" if parts.is_empty() => {}
            // At the top it tells an embedder's towers apart. Further in, it was a wrapper.
            "vision_model" if !parts.is_empty() => {}
            "mlp_AR" => parts.push("projector"),
            _ if WRAPPERS.contains(&part) => {}
            _ => parts.push(part),
        }
    }
    parts.join(".")
}

/// If the canonical `name` is a decoder's table of embeddings, the output matrix that goes with it.
pub fn head_of(name: &str) -> Option<&'static str> {
    match name {
        "embed_tokens.weight" | "text_model.embed_tokens.weight" => Some("lm_head.weight"),
        "decoder.embed_tokens.weight" => Some("proj_out.weight"),
        _ => None,
    }
}

/// Whether `name` is such a table or such a matrix.
pub fn is_table_or_head(name: &str) -> bool {
    let name = canonical(name);
    head_of(&name).is_some() || ["lm_head.weight", "proj_out.weight"].contains(&&*name)
}

/// Whether the canonical `name` is in the layers of a vision-language model's decoder.
pub fn is_in_layers(name: &str) -> bool {
    name.starts_with("layers.") || name.starts_with("text_model.layers.")
}

pub fn is_gate(name: &str) -> bool {
    GATES.iter().any(|ending| name.ends_with(ending))
}

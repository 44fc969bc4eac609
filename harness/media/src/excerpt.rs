//! Long texts cut for messages and prompts, with a mark where something is left out.

/// The first `most_chars` characters, and an ellipsis if there were more.
pub fn shorten(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The start and the end, in whole characters that take at most `most_bytes` together.
pub fn shorten_middle(text: &str, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(most_bytes / 2);
    let tail = text.ceil_char_boundary(text.len() - most_bytes / 2);
    format!("{} […] {}", &text[..head], &text[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters_and_are_marked() {
        assert_eq!(shorten("été", 3), "été");
        assert_eq!(shorten("été", 2), "ét…");
        assert_eq!(shorten_middle("ééé", 6), "ééé");
        assert_eq!(shorten_middle("àéîõü", 6), "à […] ü");
    }
}

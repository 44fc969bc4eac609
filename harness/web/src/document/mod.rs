//! The bytes of a fetched or saved page, as a title, a text and the pictures that it shows.

mod html;

use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8};
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use crate::text::{one_line, plain};

static MARKDOWN_TITLE: LazyLock<Regex> = LazyLock::new(|| {
    let front_matter = r#"\A---[ \t]*\n(?:.+\n)*?title:[ \t]*["']?(.+?)["']?[ \t]*$"#;
    Regex::new(&format!(
        r"(?m){front_matter}|^#+[ \t]+(.+?)[ #]*$|^(\S.*)\n===+[ \t]*$"
    ))
    .expect("the pattern is valid")
});
static MARKDOWN_PICTURE: LazyLock<Regex> = LazyLock::new(|| {
    let inline = r#"!\[([^\]]*)\]\(\s*<?([^\n"<>]+?)>?(?:\s+"[^"]*")?\s*\)"#;
    Regex::new(&format!(r#"{inline}|(<)img\s[^>]*?src=["']([^"']+)"#))
        .expect("the pattern is valid")
});

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Html,
    Markdown,
    Text,
}

#[derive(Default)]
pub struct Document {
    /// Empty if it has none.
    pub title: String,
    pub text: String,
    pub pictures: Vec<PictureLink>,
    /// The addresses that the page gives as its own.
    pub origins: Vec<String>,
    /// Whether some bytes were no characters of its encoding.
    pub garbled: bool,
}

/// A picture on a page.
pub struct PictureLink {
    /// As the page spells it.
    pub source: String,
    pub caption: String,
}

impl Document {
    /// `charset` is that of the page's `Content-Type`. Without one, the bytes are UTF-8.
    pub fn read(bytes: &[u8], format: Format, charset: Option<&str>) -> Result<Self, String> {
        let encoding = charset.and_then(|label| Encoding::for_label(label.as_bytes()));
        let (source, _, garbled) = encoding.unwrap_or(UTF_8).decode(bytes);
        // A stray NUL does no harm, but binary files are full of them.
        if source.matches('\0').count() * 4 > source.len() {
            return Err("it is not text in UTF-8".into());
        }
        let source = source.replace("\r\n", "\n").replace('\r', "\n");
        let mut document = match format {
            Format::Html => html::read(&source)?,
            Format::Markdown => markdown(&source),
            Format::Text => Self {
                text: source,
                ..Self::default()
            },
        };
        document.text = plain(&document.text);
        document.title = document.title.nfc().collect();
        document.garbled = garbled;
        Ok(document)
    }
}

/// Models read Markdown as it stands, so only its title and pictures are picked out.
fn markdown(source: &str) -> Document {
    let title = MARKDOWN_TITLE.captures(source);
    let picture = |found: regex::Captures| {
        let (_, [caption, source]) = found.extract();
        PictureLink {
            source: source.into(),
            caption: one_line(caption.trim_start_matches('<'), 300),
        }
    };
    Document {
        title: title.map_or_else(String::new, |found| {
            one_line(found.extract::<1>().1[0], 300)
        }),
        text: source.into(),
        pictures: MARKDOWN_PICTURE
            .captures_iter(source)
            .map(picture)
            .collect(),
        ..Document::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declared_encodings_are_honoured() {
        let text = |bytes: &[u8], format, charset| {
            let document = Document::read(bytes, format, charset).unwrap();
            (document.text, document.garbled)
        };
        let cafe = ("café".to_owned(), false);
        assert_eq!(text(b"<p>caf\xe9", Format::Html, Some("ISO-8859-1")), cafe);
        assert_eq!(text(b"caf\xe9\r\n", Format::Text, Some("latin1")), cafe);
        assert_eq!(text(b"\xff\xfec\0a\0f\0\xe9\0", Format::Text, None), cafe);
        assert_eq!(
            text("\u{feff}cafe\u{301}".as_bytes(), Format::Text, None),
            cafe
        );
        assert!(text(b"caf\xe9", Format::Text, None).1);
        assert!(text(b"<meta charset=latin1>caf\xe9", Format::Html, None).1);
    }

    #[test]
    fn what_terminals_and_exports_leave_is_dropped() {
        let read = |bytes: &[u8]| Document::read(bytes, Format::Text, None).map(|page| page.text);
        assert_eq!(read(b"\x1b[1;32mGreen\x1b[0m tea\0").unwrap(), "Green tea");
        assert!(read(b"t\0e\0a\0").unwrap_err().contains("UTF-8"));
    }

    #[test]
    fn markdown_gives_its_title_and_pictures() {
        for source in [
            "---\ndate: 1\ntitle: \"Tea\"\n---\n# Other",
            "--- \ntitle: Tea \n--- \n# Other",
            "Before\n\n## Tea ##\n# Other",
            "Tea\n=====\n",
        ] {
            assert_eq!(markdown(source).title, "Tea", "{source}");
        }
        let page = markdown("![A pot](a.png \"x\") ![](<b c.png>) <img width=3 src=\"d.png\">");
        let shown = Vec::from_iter(page.pictures.iter().map(|p| (&*p.source, &*p.caption)));
        assert_eq!(shown, [("a.png", "A pot"), ("b c.png", ""), ("d.png", "")]);
    }
}

//! An HTML page as a reader sees it: its text by lines, and the pictures that it shows.

use std::time::{Duration, Instant};

use html5ever::tendril::TendrilSink;
use scraper::{ElementRef, Html, HtmlTreeSink, Node};

use super::{Document, PictureLink};
use crate::text::one_line;

/// The parser's time grows with the square of a page's depth, so it is fed in pieces and watched.
const CHUNK_BYTES: usize = 4096;
const MAX_PARSE_TIME: Duration = Duration::from_secs(20);
/// Elements below this depth are read as plain text, which bounds the recursion.
const MAX_DEPTH: usize = 200;

const SKIPPED: &str = "script style noscript template svg canvas iframe object select nav rp";
const BLOCKS: &str = "address article aside blockquote br caption center dd details div dl dt \
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hr legend li main ol p pre \
    section summary table tr ul";

pub fn read(source: &str) -> Result<Document, String> {
    let html = parse(source)?;
    let mut reader = Reader::default();
    for comment in html.tree.values().filter_map(Node::as_comment) {
        // Browsers mark a saved page with `saved from url=(0020)https://example.org/`.
        if let Some((_, rest)) = comment.split_once("saved from url=(") {
            let url = rest.split_once(')').map(|(_, url)| url.trim().to_owned());
            reader.document.origins.extend(url);
        }
    }
    reader.element(html.root_element(), Context::default());
    let mut document = reader.document;
    if document.title.is_empty() {
        document.title = reader.first_heading;
    }
    let lines = document.text.lines().map(str::trim_end);
    let lines = lines.filter(|line| !line.trim_matches(['-', '#', '|', ' ']).is_empty());
    document.text = Vec::from_iter(lines).join("\n");
    Ok(document)
}

fn parse(source: &str) -> Result<Html, String> {
    let sink = HtmlTreeSink::new(Html::new_document());
    let mut parser = html5ever::parse_document(sink, Default::default());
    let (started, mut rest) = (Instant::now(), source);
    while !rest.is_empty() {
        let piece;
        (piece, rest) = rest.split_at(rest.floor_char_boundary(CHUNK_BYTES));
        parser.process(piece.into());
        // Misnested tags are cloned into each later block, which takes memory as well as time.
        let nodes = parser.tokenizer.sink.sink.0.borrow().tree.values().len();
        if started.elapsed() > MAX_PARSE_TIME || nodes > 1000 + source.len() / 2 {
            return Err("its HTML is too tangled to read".into());
        }
    }
    Ok(parser.finish())
}

#[derive(Clone, Copy, Default)]
struct Context<'a> {
    depth: usize,
    preformatted: bool,
    /// That of the figure being read.
    caption: &'a str,
}

#[derive(Default)]
struct Reader {
    document: Document,
    first_heading: String,
}

impl Reader {
    fn element(&mut self, element: ElementRef, outer: Context) {
        let name = element.value().name();
        let among = |names: &str| names.split(' ').any(|known| known == name);
        if among(SKIPPED) || is_hidden(element) || self.note(element, outer.caption) {
            return;
        }
        if outer.depth > MAX_DEPTH {
            return element.text().for_each(|text| self.words(text));
        }
        let is_block = among(BLOCKS);
        if is_block {
            self.end_line();
        }
        let text = &mut self.document.text;
        match name.as_bytes() {
            [b'h', level @ b'1'..=b'6'] => {
                *text += &format!("{} ", "#".repeat((level - b'0').into()))
            }
            b"li" => *text += "- ",
            b"td" | b"th"
                if element
                    .prev_siblings()
                    .any(|node| node.value().is_element()) =>
            {
                self.words(" | ");
            }
            // Otherwise ten squared would read as 102.
            b"sup" => *text += "^",
            _ => {}
        }
        let caption = (element.child_elements())
            .find(|child| child.value().name() == "figcaption")
            .map(line_of);
        let inner = Context {
            depth: outer.depth + 1,
            preformatted: outer.preformatted || name == "pre",
            caption: caption.as_deref().unwrap_or(outer.caption),
        };
        for child in element.children() {
            match (ElementRef::wrap(child), child.value()) {
                (Some(child), _) => self.element(child, inner),
                (_, Node::Text(text)) if inner.preformatted => self.document.text += text,
                (_, Node::Text(text)) => self.words(text),
                _ => {}
            }
        }
        // An empty item must not mark what follows it.
        if name == "li" {
            self.document.text.push('\n');
        } else if is_block {
            self.end_line();
        }
    }

    /// Takes what an element says about the page. True if that is all that it holds.
    fn note(&mut self, element: ElementRef, caption: &str) -> bool {
        let attribute = |name| element.attr(name).unwrap_or_default();
        match element.value().name() {
            "title" => {
                if self.document.title.is_empty() {
                    self.document.title = line_of(element);
                }
                return true;
            }
            "h1" if self.first_heading.is_empty() => self.first_heading = line_of(element),
            "link" if attribute("rel").eq_ignore_ascii_case("canonical") => {
                self.document.origins.push(attribute("href").into());
            }
            "img" => {
                let mut labels = vec![caption, attribute("alt"), attribute("title")];
                labels.dedup();
                self.document.pictures.push(PictureLink {
                    source: attribute("src").trim().into(),
                    caption: one_line(&labels.join(" "), 300),
                });
            }
            _ => {}
        }
        false
    }

    fn words(&mut self, words: &str) {
        let text = &mut self.document.text;
        for character in words.chars() {
            match character {
                // Soft hyphens and zero-width spaces would split words for the index.
                '\u{ad}' | '\u{200b}' => {}
                _ if !character.is_whitespace() => text.push(character),
                _ if text.is_empty() || text.ends_with([' ', '\n']) => {}
                _ => text.push(' '),
            }
        }
    }

    /// A block that opens a list item or a cell stays on its line.
    fn end_line(&mut self) {
        let text = &mut self.document.text;
        if !(text.ends_with('\n') || text.ends_with("\n- ")) {
            text.push('\n');
        }
    }
}

fn line_of(element: ElementRef) -> String {
    one_line(&String::from_iter(element.text()), 300)
}

/// Pages often hide their whole body until a script has run, so that does not count.
fn is_hidden(element: ElementRef) -> bool {
    let style = element.attr("style").unwrap_or_default();
    let hidden = (element.attr("hidden")).is_some_and(|how| how != "until-found");
    (hidden || style.replace(' ', "").contains("display:none"))
        && !matches!(element.value().name(), "html" | "body")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_read_as_it_is_shown() {
        let page = read(
            "<!-- saved from url=(0021)https://example.org/a --><title> Tea &amp;\n cake </title>\
             <style>p{}</style><nav>Home</nav><h1>Te<b>a</b></h1><p hidden>no<p>One\n two<br>10<sup>2</sup>\
             <ul><li><p>x<li>y<li></ul><table><tr><th>Year<th>Cups<tr><td>1999<td> 7</table>\
             <pre>a\n  b</pre><script>no</script><span style='display: none'>no</span>\
             <figure><a><img src='a b.png' alt='Pot'></a><figcaption>A brown one</figcaption></figure>",
        );
        let page = page.unwrap();
        assert_eq!(page.title, "Tea & cake");
        assert_eq!(page.origins, ["https://example.org/a"]);
        assert_eq!(
            page.text,
            "# Tea\nOne two\n10^2\n- x\n- y\nYear | Cups\n1999 | 7\na\n  b\nA brown one"
        );
        let PictureLink { source, caption } = &page.pictures[0];
        assert_eq!([source, caption], ["a b.png", "A brown one Pot"]);
    }

    #[test]
    fn depth_and_tangles_are_bounded() {
        assert_eq!(
            read(&("<span>".repeat(50_000) + "end")).unwrap().text,
            "end"
        );
        let open = String::from_iter((0..300).map(|i| format!("<b id={i}>")));
        let tangle = format!("<p>{open}{}", "<p>x".repeat(5000));
        assert!(read(&tangle).err().unwrap().contains("tangled"));
    }
}

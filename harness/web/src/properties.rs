//! What holds for any page, reply, address or file name, on seeded random ones.

use std::net::Ipv4Addr;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::document::{Document, Format};
use crate::results::MAX_HITS;
use crate::serper::response;
use crate::{address, corpus};

/// Markup, and the words in it that a reader sees.
fn markup() -> impl Strategy<Value = (String, Vec<String>)> {
    let word = "[a-zé&<]{1,6}".prop_map(|word| {
        let escaped = word.replace('&', "&amp;").replace('<', "&lt;");
        (format!("{escaped}\n"), vec![word])
    });
    let shown = ["div", "B", "span title='>'", "blockquote", "pre", "section"];
    let unseen = [
        "script",
        "template",
        "nav",
        "aside hidden",
        "main style='display: none'",
    ];
    let tags = [
        &shown.map(|tag| (tag, true))[..],
        &unseen.map(|tag| (tag, false)),
    ]
    .concat();
    word.prop_recursive(5, 60, 5, move |inner| {
        (select(tags.clone()), vec(inner, 0..5)).prop_map(|((tag, is_shown), children)| {
            let (inside, words): (String, Vec<_>) = children.into_iter().unzip();
            let name = tag.split(' ').next().unwrap();
            // A script holds no elements, so the first end tag ends it.
            let inside = if name == "script" {
                inside.replace("</script", "")
            } else {
                inside
            };
            let words = if is_shown { words.concat() } else { Vec::new() };
            (format!("<{tag}>{inside}</{name}><!-- <p>aside -->"), words)
        })
    })
}

/// The page as editors save it or servers send it, with the charset that is declared.
fn saved(page: &str, how: u8) -> (Vec<u8>, Option<&'static str>) {
    let bytes = match how {
        0 => page.into(),
        1 => format!("\u{feff}{}", page.replace('\n', "\r\n")).into(),
        2 => page.replace('é', "e\u{301}").replace('\n', "\r").into(),
        3 => (format!("\u{feff}{page}").encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect(),
        _ => {
            return (
                encoding_rs::WINDOWS_1252.encode(page).0.into(),
                Some("latin1"),
            );
        }
    };
    (bytes, None)
}

fn soup() -> impl Strategy<Value = Vec<u8>> {
    let pieces = "< > </ <table> <td> <li> <h1> <pre> <b> </b> <svg> <title> <!-- --> <img src= \" \
        &#27; &#0; &#x9b; <meta charset=utf-16> ![ ]( ) # --- title: \n \r \u{1b}[2J é";
    let piece = select(Vec::from_iter(pieces.split(' ').map(Vec::from)));
    vec(prop_oneof![4 => piece, 1 => vec(any::<u8>(), 0..4)], 0..60).prop_map(|all| all.concat())
}

/// Serper's field names, with values of any shape.
fn reply() -> impl Strategy<Value = Value> {
    let keys = "organic images news places shopping topStories answerBox knowledgeGraph title link \
        snippet answer attributes cid rating imageUrl text metadata description";
    let keys = Vec::from_iter(keys.split(' '));
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<f64>().prop_map(Value::from),
        "[a \n\u{1b}]{0,5}".prop_map(Value::from),
    ];
    let object = move |inner| vec((select(keys.clone()), inner), 0..10).prop_map(Value::from_iter);
    let entry = object(leaf.clone().boxed());
    let list = vec(prop_oneof![1 => leaf.clone(), 4 => entry.clone()], 0..15).prop_map(Value::from);
    object(prop_oneof![leaf, entry, list].boxed())
}

fn is_plain(text: &str) -> bool {
    text.chars()
        .all(|c| !c.is_control() || matches!(c, '\n' | '\t'))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_page_gives_the_words_that_it_shows_however_it_is_saved((page, words) in markup(), how in 0..5u8) {
        let (bytes, charset) = saved(&page, how);
        let document = Document::read(&bytes, Format::Html, charset).unwrap();
        prop_assert_eq!(Vec::from_iter(document.text.split_whitespace()), words);
        prop_assert!(!document.garbled);
    }

    #[test]
    fn any_bytes_are_read_as_plain_text_or_refused(bytes in soup()) {
        for format in [Format::Html, Format::Markdown, Format::Text] {
            if let Ok(Document { title, text, .. }) = Document::read(&bytes, format, None) {
                prop_assert!(is_plain(&text) && !title.contains(char::is_control));
            }
        }
    }

    #[test]
    fn any_reply_gives_a_few_hits_of_single_lines(reply in reply()) {
        for kind in response::SEARCH_TYPES.into_iter().chain([response::LENS]) {
            let hits = response::hits(kind, &reply);
            prop_assert!(hits.len() <= MAX_HITS);
            for hit in hits {
                let texts = [hit.title, hit.url, hit.snippet].concat();
                prop_assert!(!texts.is_empty() && !texts.contains(char::is_control));
                prop_assert!(hit.facts.values().all(Value::is_string));
            }
        }
        let url = address::parse("https://example.org/").unwrap();
        prop_assert!(is_plain(&response::page(&url, &reply).text));
    }

    #[test]
    fn an_address_is_judged_alike_in_every_spelling(
        [a, b] in prop_oneof![any::<[u8; 2]>(), select(vec![[127, 0], [169, 254], [172, 31], [192, 168]])],
        [c, d]: [u8; 2],
    ) {
        let ip = Ipv4Addr::new(a, b, c, d);
        let is_public = address::is_public(ip.into());
        let is_special = ip.is_private() || ip.is_loopback() || ip.is_link_local() || ip.is_multicast();
        prop_assert!(!(is_public && is_special));
        let number = ip.to_bits();
        for host in [
            format!("{number}"),
            format!("{number:#x}"),
            format!("0{a:o}.{b:#x}.{}", number & 0xffff),
            format!("[::ffff:{ip}]"),
            format!("[64:ff9b::{ip}]"),
            format!("[2002:{:x}:{:x}::]", number >> 16, number & 0xffff),
        ] {
            let url = address::parse(&format!("http://{host}/")).unwrap();
            prop_assert_eq!(address::AllowPrivate::Everything(false).admit(&url).is_ok(), is_public);
        }
    }

    #[test]
    fn a_files_url_leads_back_to_it(parts in vec("[aéC:| %2e#?\\\\\t東][aC:| .%2e#?\\\\\t東]{0,3}", 1..4)) {
        let name = parts.join("/");
        let url = address::parse(&corpus::url_of(&name)).unwrap();
        prop_assert_eq!(corpus::name_in(&url), name);
    }
}

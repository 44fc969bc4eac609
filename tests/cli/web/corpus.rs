//! A local folder in place of the web.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use serde_json::json;

use super::*;
use crate::mock::respond;

const SAVED_PAGE: &[u8] = b"<!DOCTYPE html>\r\n<!-- saved from url=(0025)https://pets.example/cats -->\r\n\
    <html><head><meta http-equiv=\"Content-Type\" content=\"text/html; charset=utf-8\">\
    <title>Tabby cats</title><script>var rocket;</script></head><body><nav>Launch</nav>\
    <p>Chelsea naps at the caf\xc3\xa9.<figure><img src=\"./Tabby%20cats_files/photo-1\" alt=\"A close-up\"></figure>";

fn with_corpus(browser: Browser) -> Browser {
    let write =
        |name: &str, content: &[u8]| browser.scratch.write(&format!("pages/{name}"), content);
    write("Tabby cats.html", SAVED_PAGE);
    write("Tabby cats_files/photo-1", &picture("cat.jpg"));
    write("Tabby cats_files/advert.html", b"Buy a rocket");
    write("Tabby cats_files/spacer.gif", b"");
    write(
        "space/falcon.md",
        b"# Rocket\n\nIt left the pad at dawn.\n\n![At the pad](../img/launch.JPG)\n",
    );
    write("img/launch.JPG", &picture("rocket.jpg"));
    let diary = format!(
        "{}A rocket woke the cats. {}",
        "Rain again. ".repeat(60),
        "Fog again. ".repeat(60)
    );
    write("diary.txt", diary.as_bytes());
    write("coffee.jpg", &picture("coffee.jpg"));
    write(
        "coffee.txt",
        "\u{feff}An espresso in 東京タワー\r\n".as_bytes(),
    );
    write("lone_astronaut.jpg", &picture("astronaut.jpg"));
    write(".notes/hidden.txt", b"A rocket");
    browser
}

fn browser() -> Browser {
    with_corpus(Browser::new("corpus = 'pages'"))
}

fn cache_entries(browser: &Browser) -> Vec<PathBuf> {
    let list = |folder: PathBuf| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
    };
    list(browser.scratch.path("cache/vlrig/v1/corpus"))
        .flat_map(list)
        .collect()
}

#[test]
fn offline_it_serves_all_three_functions() {
    let serper = Server::start([respond(200, &[], "{}")]);
    let browser = with_corpus(Browser::with_serper(&serper, "serper = true\nfetch = true"));
    let run = browser.run(
        "Promise.all([webServices(), textSearch('rockets'), imageSearch(picture), textSearch('a cat', { type: 'images' }), textSearch('CAFE').then(({ hits }) => visit(hits[0].url))])",
        &["--offline", "--corpus", "pages"],
    );
    let result = run.json();
    let [services, pages, alike, pictures, page] = &result["details"].as_array().unwrap()[..]
    else {
        panic!()
    };
    let on = json!({"available": true});
    assert_eq!(
        *services,
        json!({"textSearch": on, "imageSearch": on, "visit": on, "searchTypes": ["search", "images"]})
    );

    // The title outranks the text; scripts, frames and hidden files are not pages.
    assert_eq!(
        each(pages, "url"),
        ["corpus:///space/falcon.md", "corpus:///diary.txt"]
    );
    assert_says(&pages["hits"][1]["snippet"], "A rocket woke the cats.");

    let mut best = alike["hits"][0].clone();
    assert_eq!(best["image"].take()["kind"], "picture");
    assert_eq!(
        best,
        json!({"title": "Tabby cats", "url": "corpus:///Tabby%20cats.html", "snippet": "A close-up Chelsea naps at the café.",
            "source": "pets.example", "facts": {"similarity": "1.00"}, "image": null})
    );
    let mut named = Vec::from_iter(
        each(pictures, "title")
            .into_iter()
            .zip(each(pictures, "url")),
    );
    named.sort_unstable();
    assert_eq!(
        named,
        [
            ("Rocket", "corpus:///space/falcon.md"),
            ("Tabby cats", "corpus:///Tabby%20cats.html"),
            ("coffee", "corpus:///coffee.txt"),
            ("lone astronaut", "")
        ]
    );
    assert_eq!(page["text"], "Chelsea naps at the café.");
    let calls = result["web"].as_array().unwrap();
    assert!(calls.len() == 5 && calls.iter().all(|call| call["backend"] == "corpus"));
    assert!(
        serper.requests().is_empty() && run.stderr.is_empty(),
        "{run:?}"
    );
}

#[test]
fn pictures_are_ranked_as_the_embedder_ranks_them() {
    let browser = browser();
    let names = ["cat.jpg", "rocket.jpg", "coffee.jpg", "astronaut.jpg"];
    let media = names.map(|name| fixture(&format!("pictures/{name}")));
    browser.scratch.write(
        "web.js",
        r#"import { embed, nearest, textSearch } from "vlrig";
export async function answer({ media }) {
  const [order] = await nearest(await embed("a cup"), await embed(media), 4);
  const { hits } = await textSearch("a cup", { type: "images" });
  const titles = ["Tabby cats", "Rocket", "coffee", "lone astronaut"];
  return { reply: "", details: [order.map(({ index }) => titles[index]), hits.map(({ title }) => title)] };
}"#,
    );
    // The second time, from the cache.
    for _ in 0..2 {
        let result = Run::of(
            browser
                .command(&["ask", "--json"], &[])
                .args(&media)
                .arg("?"),
        )
        .json();
        assert_eq!(result["details"][0], result["details"][1]);
    }
}

#[test]
fn a_query_is_words_and_never_syntax() {
    let queries = [
        "title:espresso",
        "-espresso",
        "\"espresso AND (",
        "espresso^ [* TO",
        "東京",
        "close-up",
        "*",
        "zebra",
    ];
    let found = browser().value(&format!(
        "Promise.all({}.map(async (query) => (await textSearch(query)).hits[0]?.title))",
        json!(queries)
    ));
    assert_eq!(
        found,
        json!([
            "coffee",
            "coffee",
            "coffee",
            "coffee",
            "coffee",
            "Tabby cats",
            null,
            null
        ])
    );
}

#[test]
fn nothing_outside_the_folder_is_opened() {
    let browser = browser();
    let outside = browser.scratch.path("outside.txt");
    browser.scratch.write("outside.txt", "Zebra");
    symlink(&outside, browser.scratch.path("pages/link.txt")).unwrap();
    symlink(browser.scratch.path(""), browser.scratch.path("pages/up")).unwrap();
    let urls = [
        "https://pets.example/cats#top".into(),
        "corpus://Tabby%20cats.html".into(),
        "corpus:///../outside.txt".into(),
        "corpus:///..%2Foutside.txt".into(),
        "corpus:///link.txt".into(),
        "corpus:///up/outside.txt".into(),
        "corpus:///.notes/hidden.txt".into(),
        format!("corpus://{}", outside.display()),
        format!("file://{}", outside.display()),
    ];
    let run = browser.run(
        &format!(
            "Promise.all([textSearch('zebra'), ...{}.map(visit).map(tried)])",
            json!(urls)
        ),
        &[],
    );
    let found = run.json()["details"].take();
    assert_eq!(found[0], json!({"hits": []}));
    assert_eq!([&found[1]["title"], &found[2]["title"]], ["Tabby cats"; 2]);
    (3..=urls.len()).for_each(|i| assert_says(&found[i], "no such page"));
    assert!(
        run.stderr.contains("link.txt is left out: it is a link"),
        "{run:?}"
    );
}

#[test]
fn files_that_cannot_be_searched_are_named() {
    let browser = browser();
    browser.scratch.write("pages/paper.pdf", "%PDF");
    browser.scratch.write("pages/old.txt", b"na\xefve");
    browser
        .scratch
        .write("pages/torn.png", &picture("wide.png")[..40]);
    let run = browser.run("imageSearch(picture)", &[]);
    assert_eq!(each(&run.json()["details"], "title").len(), 4);
    for words in ["paper.pdf is left out", "old.txt has bytes", "torn.png"] {
        assert!(run.stderr.contains(words), "{run:?}");
    }

    let sparse = Browser::new("corpus = 'pages'");
    sparse.scratch.write("pages/data.bin", "1");
    sparse.fails("textSearch('a')", &["holds no pages"]);
    sparse.scratch.write("pages/cat.jpg", picture("cat.jpg"));
    assert_eq!(sparse.value("textSearch('a')"), json!({"hits": []}));
}

#[test]
fn the_index_is_kept_shared_mended_and_trimmed() {
    let (browser, search) = (browser(), "textSearch('rocket zebra')");
    let expected = browser.run(search, &["--no-cache"]).json()["details"].take();
    assert!(cache_entries(&browser).is_empty());
    let cat = fixture("pictures/cat.jpg");
    let ask = || {
        Run::of(&mut browser.command(&["ask", "--json", &cat, "?"], &[])).json()["details"].take()
    };
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(ask(), expected));
        }
    });
    let index = || {
        let mut files = cache_entries(&browser).into_iter();
        files
            .find(|path| path.extension().is_some_and(|end| end == "store"))
            .unwrap()
    };
    // Each build names its files anew.
    let identity = || (index(), index().metadata().unwrap().ino());
    let (first, whole) = (identity(), fs::read(index()).unwrap());
    assert_eq!((ask(), identity()), (expected.clone(), first));

    let mut damaged = whole.clone();
    damaged[whole.len() / 2] ^= 1;
    for bytes in [&damaged[..], &whole[..9]] {
        fs::write(index(), bytes).unwrap();
        assert_eq!(ask(), expected);
        assert_ne!(fs::read(index()).unwrap(), bytes);
    }
    fs::remove_file(index()).unwrap();
    assert_eq!(ask(), expected);
    assert_eq!(fs::read(index()).unwrap(), whole);

    browser.scratch.write("pages/coffee.txt", "A zebra");
    assert!(each(&ask(), "title").contains(&"coffee"));
    let counted = |action: &[&str]| {
        let shown = browser
            .scratch
            .run(&[&["cache", "--json"], action].concat())
            .json();
        let mut kinds = shown["kinds"].as_array().unwrap().iter();
        kinds.find(|kind| kind["kind"] == "corpus").unwrap()["entries"]
            .as_u64()
            .unwrap()
    };
    assert!(counted(&[]) >= 2);
    assert_eq!(counted(&["clear", "corpus"]), 0);
    assert!(cache_entries(&browser).is_empty());
}

#[test]
fn a_config_files_corpus_lies_beside_it_and_the_flag_wins() {
    let browser = browser();
    browser
        .scratch
        .write("elsewhere/mine.toml", "[web]\ncorpus = 'pages'");
    browser
        .scratch
        .write("elsewhere/pages/other.txt", "A rocket");
    let title = |flags: &[&str]| {
        let flags = [&["--offline", "--config", "elsewhere/mine.toml"], flags].concat();
        browser.run("textSearch('rocket')", &flags).json()["details"]["hits"][0]["title"].take()
    };
    assert_eq!(
        [title(&[]), title(&["--corpus", "pages"])],
        ["other", "Rocket"]
    );
}

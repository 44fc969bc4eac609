//! Where a request's files may come from.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::rig::{Response, Served, asking, bytes_of, data_url, part, video, with};
use crate::mock;
use crate::support::Scratch;

const FIRST_PART: &str = "messages[0].content[0]";

fn about(served: &Served, url: &str) -> Response {
    served.chat(&asking("uniform", &[part("video", url)], "What?"))
}

#[test]
fn only_files_under_the_media_root_are_read() {
    let (scratch, clip) = (Scratch::new(), bytes_of("clip.mp4"));
    for name in [
        "root/clip.mp4",
        "root/in/a #1 é.mp4",
        "outside.mp4",
        "root2/clip.mp4",
    ] {
        scratch.write(name, &clip);
    }
    for (link, target) in [
        ("root/near.mp4", "clip.mp4"),
        ("root/far.mp4", "../outside.mp4"),
        ("root/up", ".."),
        ("alias", "root"),
    ] {
        symlink(target, scratch.path(link)).unwrap();
    }
    let top = scratch
        .path("")
        .canonicalize()
        .unwrap()
        .display()
        .to_string();
    let served = Served::within(scratch, &["--media-root", "alias"]);
    let expected = about(&served, &data_url("video", &clip)).text();
    for url in [
        "clip.mp4",
        "near.mp4",
        "in/../clip.mp4",
        &format!("{top}/alias/clip.mp4"),
        &format!("file://{top}/root/in/a #1 é.mp4"),
        &format!("file://{top}/root/in/a%20%231%20%C3%A9.mp4"),
    ] {
        assert_eq!(about(&served, url).text(), expected, "{url}");
    }
    for url in [
        "../outside.mp4",
        "../absent.mp4",
        "far.mp4",
        "up/outside.mp4",
        "in",
        "clip.mp4\0",
        &format!("{top}/outside.mp4"),
        &format!("{top}/root2/clip.mp4"),
        &format!("file://{top}/root/%2E%2E/outside.mp4"),
    ] {
        let param =
            about(&served, url).fails_with(400, "invalid_value", "not a file under --media-root");
        assert_eq!(param, FIRST_PART);
    }
    // Nor does a playlist lead out.
    served.scratch.write(
        "root/list.mp4",
        format!("ffconcat version 1.0\nfile {top}/outside.mp4\n"),
    );
    about(&served, "list.mp4").fails_with(400, "invalid_media", FIRST_PART);
    assert_eq!(
        std::fs::read(served.scratch.path("root/clip.mp4")).unwrap(),
        clip
    );
}

#[test]
fn without_a_media_root_nothing_is_read_and_nothing_is_ever_fetched() {
    let (served, clip) = (Served::start(&[]), bytes_of("clip.mp4"));
    served.scratch.write("clip.mp4", &clip);
    about(&served, "clip.mp4").fails_with(400, "invalid_value", "reads no local file");

    let site = mock::Server::start([mock::respond_with_bytes(200, &[], clip)]);
    about(&served, &format!("{}/clip.mp4", site.url)).fails_with(
        400,
        "invalid_value",
        "fetches no remote URL",
    );
    let schema = json!({ "$ref": format!("{}/schema.json", site.url) });
    let format = json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": schema } } });
    served
        .chat(&with(&asking("direct", &[], "What?"), format))
        .fails_with(400, "invalid_request", "schema");
    assert!(site.requests().is_empty());
}

#[test]
fn a_bad_file_is_named_by_its_field_and_leaves_nothing_behind() {
    let served = Served::start(&[]);
    for (url, code) in [
        (data_url("video", b"not a video"), "invalid_media"),
        (data_url("video", b""), "invalid_media"),
        (
            data_url("image", &bytes_of("pictures/wide.png")[..100]),
            "invalid_media",
        ),
        ("data:video/mp4;base64,???".into(), "invalid_value"),
        ("data:video/mp4,abc".into(), "invalid_value"),
        ("upload:abc".into(), "upload_not_found"),
    ] {
        let refused = about(&served, &url);
        assert_eq!(refused.fails_with(400, code, FIRST_PART), FIRST_PART);
        assert!(!refused.body.contains("vlrig-serve"), "{refused:?}");
    }
    assert_eq!(served.temporary_files(), 1);
}

#[test]
fn a_remembered_video_is_read_again_however_it_next_arrives() {
    let (scratch, clip) = (Scratch::new(), bytes_of("clip.mp4"));
    scratch.write("root/clip.mp4", &clip);
    // Without the cache of visual tokens, each question decodes its frames.
    scratch.write("config.toml", "visual_cache_mib = 0");
    let served = Served::within(
        scratch,
        &[
            "--media-root",
            "root",
            "--no-cache",
            "--config",
            "config.toml",
        ],
    );
    let ask = |part| served.chat(&asking("clip-knn", &[part], "What?")).text();
    let expected = ask(part("video", "clip.mp4"));
    std::fs::remove_file(served.scratch.path("root/clip.mp4")).unwrap();
    assert_eq!([ask(video()), ask(video())], [expected.as_str(); 2]);
    assert_eq!(served.temporary_files(), 1);

    let upload = served.post("/uploads", &clip).ok();
    assert_eq!(
        (&upload["kind"], &upload["duration"]),
        (&json!("video"), &json!(9.5))
    );
    let uploaded = part("video", upload["url"].as_str().unwrap());
    assert_eq!([ask(video()), ask(uploaded)], [expected.as_str(); 2]);
}

#[test]
fn the_least_recently_used_upload_makes_room() {
    let served = Served::start(&[]);
    let upload = |number: u8| {
        let bytes = [bytes_of("pictures/tall.png"), vec![number]].concat();
        served.post("/uploads", bytes).ok()["url"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let urls: Vec<_> = (0..16).map(upload).collect();
    about(&served, &urls[0]).ok();
    upload(16);
    about(&served, &urls[0]).ok();
    about(&served, &urls[1]).fails_with(400, "upload_not_found", "upload it again");
    assert_eq!(served.temporary_files(), 1 + 16);
}

//! Neither a file's name nor its content makes libav open anything else.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;

use vlrig_media::Media;

use crate::fixtures;

fn playlists(target: &str, port: u16) -> [(&'static str, String); 4] {
    let hls = format!("#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:8,\n{target}\n#EXT-X-ENDLIST\n");
    let dash = format!(
        r#"<?xml version="1.0"?><MPD xmlns="urn:mpeg:dash:schema:mpd:2011" type="static"
        profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" mediaPresentationDuration="PT8S">
        <Period><AdaptationSet mimeType="video/mp4"><Representation id="0" bandwidth="1">
        <BaseURL>{target}</BaseURL></Representation></AdaptationSet></Period></MPD>"#
    );
    let sdp = format!(
        "v=0\no=- 0 0 IN IP4 127.0.0.1\ns=x\nc=IN IP4 127.0.0.1\nt=0 0\nm=video {port} RTP/AVP 32\n"
    );
    [
        ("list.m3u8", hls),
        (
            "list.ffconcat",
            format!("ffconcat version 1.0\nfile '{target}'\n"),
        ),
        ("list.mpd", dash),
        ("list.sdp", sdp),
    ]
}

#[test]
fn playlists_and_urls_are_not_followed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let url = format!("http://127.0.0.1:{port}/part.ts");
    let scratch = tempfile::tempdir().unwrap();
    let part = scratch.path().join("part.ts");
    fs::copy(fixtures::path("late_start.ts"), &part).unwrap();

    for target in [&url, "part.ts", part.to_str().unwrap()] {
        for (name, text) in playlists(target, port) {
            for path in [name, "disguised.mp4"].map(|name| scratch.path().join(name)) {
                fs::write(&path, &text).unwrap();
                let error = Media::open(&path).unwrap_err().to_string();
                assert!(error.contains("playlists are not followed"), "{error}");
            }
        }
    }
    for address in [url.clone(), format!("tcp://127.0.0.1:{port}")] {
        let error = Media::open(Path::new(&address)).unwrap_err().to_string();
        assert!(error.contains("URLs are not fetched"), "{error}");
    }
    for protocol in ["file", "concat", "cache"] {
        assert!(Media::open(Path::new(&format!("{protocol}:{}", part.display()))).is_err());
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

/// A QuickTime data reference that names a file in the same folder.
fn alias_to(name: &str) -> Vec<u8> {
    let mut record = vec![0; 154];
    // The movie is one level below the common folder, and so is its target.
    record[134..138].copy_from_slice(&[0, 1, 0, 1]);
    let path = format!("/{name}");
    record.extend([0, 2, 0, path.len() as u8]);
    record.extend(path.as_bytes());
    record.extend([0xff, 0xff, 0, 0]);
    [
        &(record.len() as u32 + 8).to_be_bytes()[..],
        b"alis",
        &record,
    ]
    .concat()
}

#[test]
fn a_reference_movie_does_not_open_its_target() {
    let scratch = tempfile::tempdir().unwrap();
    let mut movie = fs::read(fixtures::path("orientation_1.mov")).unwrap();
    fs::write(scratch.path().join("the.mov"), &movie).unwrap();

    let find = |movie: &[u8], name: &[u8]| movie.windows(4).rposition(|at| at == name).unwrap() - 4;
    let (own, alias) = (find(&movie, b"dref") + 16, alias_to("the.mov"));
    for parent in [b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"] {
        let size = movie[..own]
            .windows(4)
            .rposition(|at| at == parent)
            .unwrap()
            - 4;
        let size: &mut [u8; 4] = movie[size..].first_chunk_mut().unwrap();
        *size = (u32::from_be_bytes(*size) + alias.len() as u32 - 12).to_be_bytes();
    }
    movie.splice(own..own + 12, alias);
    let path = scratch.path().join("reference.mov");
    fs::write(&path, movie).unwrap();

    let followed = fixtures::ffmpeg("-enable_drefs 1 -i", &path, "-f rawvideo -");
    assert!(
        !followed.is_empty(),
        "the reference should work for a reader that follows it"
    );
    assert!(Media::open(&path).is_err());
}

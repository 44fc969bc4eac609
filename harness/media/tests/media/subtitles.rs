//! Subtitles as people have them: in files of every kind, in tracks, and beside their videos.

use std::fs;
use std::path::{Path, PathBuf};

use vlrig_media::Media;
use vlrig_media::subtitles::{self, Cue};

use crate::fixtures::ffmpeg;

const SRT: &str = "1\n00:00:01,000 --> 00:00:02,500\nThe café’s bill was\n20 pounds.\n\n\
    2\n00:00:03,000 --> 00:00:04,000\n1984\n\n3\n00:00:05,250 --> 00:00:06,000\nVoilà, déjà vu.\n";
const EXPECTED: [(f64, f64, &str); 3] = [
    (1.0, 2.5, "The café’s bill was 20 pounds."),
    (3.0, 4.0, "1984"),
    (5.25, 6.0, "Voilà, déjà vu."),
];
const PICTURE: &str = "-f lavfi -i color=s=32x32:r=5:d=8";

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Cue>, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("talk.srt");
    fs::write(&path, bytes).unwrap();
    subtitles::read(&path).map_err(|error| error.to_string())
}

fn plain(cues: &[Cue]) -> Vec<(f64, f64, &str)> {
    let rounded = |seconds: f64| (seconds * 1000.0).round() / 1000.0;
    Vec::from_iter(
        cues.iter()
            .map(|it| (rounded(it.start), rounded(it.end), it.text.as_str())),
    )
}

#[test]
fn every_way_of_saving_a_file_gives_the_same_cues() {
    let unnumbered = SRT[2..].replace("\n2\n", "\n").replace("\n3\n", "\n");
    let (early, late) = SRT.split_at(SRT.find("3\n00").unwrap());
    let texts = [
        SRT.to_owned(),
        format!("\u{feff}{SRT}"),
        format!("\n\n{SRT}\n\n\0\0"),
        format!("\u{feff}{late}\n\u{feff}{early}"),
        SRT.trim_end().to_owned(),
        SRT.replace('\n', "\r\n"),
        SRT.replace('\n', "\r\r\n"),
        SRT.replace('\n', "\r"),
        SRT.replace('\n', " \n"),
        SRT.replace('\n', "\n\n"),
        SRT.replace("\n\n", "\n"),
        SRT.replace("\n2\n", "\n"),
        SRT.replace(",000", ".000").replace(",500", ".5"),
        SRT.replace(",000", ""),
        SRT.replace("00:00:", "00:"),
        SRT.replace(" --> ", "-->"),
        SRT.replace(",500", ",500  X1:10 X2:90 Y1:5 Y2:20"),
        unnumbered.replace("\n\n", "\n"),
        unnumbered,
        format!("WEBVTT\n\n{}", SRT.replace(",000", ".000")),
    ];
    for text in texts {
        assert_eq!(plain(&read(&text).unwrap()), EXPECTED, "{text:?}");
    }
    let units = || [0xfeff].into_iter().chain(SRT.encode_utf16());
    for bytes in [
        units().flat_map(u16::to_le_bytes).collect(),
        units().flat_map(u16::to_be_bytes).collect(),
        encoding_rs::WINDOWS_1252.encode(SRT).0.into_owned(),
    ] {
        assert_eq!(plain(&read(bytes).unwrap()), EXPECTED);
    }
}

#[test]
fn other_legacy_encodings_are_not_taken_for_western_ones() {
    for (encoding, text) in [
        (
            encoding_rs::WINDOWS_1251,
            "Сегодня мы поговорим о бюджете на следующий год.",
        ),
        (encoding_rs::GBK, "今天我们来谈谈明年的预算问题。"),
        (
            encoding_rs::SHIFT_JIS,
            "今日は来年の予算について話しましょう。",
        ),
    ] {
        let file = format!("1\n00:00:01,000 --> 00:00:02,000\n{text}\n");
        assert_eq!(read(encoding.encode(&file).0).unwrap()[0].text, text);
    }
}

#[test]
fn markup_is_removed_and_what_only_resembles_it_stays() {
    for (written, shown) in [
        (
            r##"{\an8}<i>Up</i> <FONT color="#ff0">here</FONT>"##,
            "Up here",
        ),
        (r"one<br/>two\Nthree\hfour", "one two three four"),
        (
            "Q&amp;A &lt;i&gt; it&#39;s&nbsp;caf&eacute; &#x266A;",
            "Q&A <i> it's café ♪",
        ),
        (
            "R&D; 1 < 2 > 0, I <3 {you} &#99999999;",
            "R&D; 1 < 2 > 0, I <3 {you} &#99999999;",
        ),
        ("<v.loud Ann Lee>Hi <c.a.b>there</c></v>", "Hi there"),
        ("<ruby>漢<rt>kan</rt></ruby>\u{200e}字", "漢字"),
        ("10:30 -> lunch", "10:30 -> lunch"),
    ] {
        let cues = read(format!("00:01.000 --> 00:02.000\n{written}")).unwrap();
        assert_eq!(plain(&cues), [(1.0, 2.0, shown)]);
    }
}

#[test]
fn only_the_cues_of_a_webvtt_file_are_read() {
    let file = "WEBVTT - a talk\nKind: captions\n\nSTYLE\n::cue { color: red }\n\nREGION\nid:top\n\n\
        opening\n00:01.000 --> 00:02.000 line:0 align:start\nNOTE the time\n\n\
        NOTE\nnot shown\n\nNOTE nor this\n\nthe end\n01:00:03.000 --> 01:00:04.000\nBye\n\nNOTE last\n";
    let expected = [(1.0, 2.0, "NOTE the time"), (3603.0, 3604.0, "Bye")];
    assert_eq!(plain(&read(file).unwrap()), expected);
}

#[test]
fn rolling_captions_give_each_line_once() {
    let file = "WEBVTT\nKind: captions\nLanguage: en\n\n\
        00:00.160 --> 00:02.000 align:start position:0%\n \nwe<00:00:00.480><c> spent</c>\n\n\
        00:02.000 --> 00:02.010 align:start position:0%\nwe spent\n \n\n\
        00:02.010 --> 00:04.000 align:start position:0%\nwe spent\n42\n\n\
        00:04.000 --> 00:04.010 align:start position:0%\n42\n \n\n\
        00:04.010 --> 00:06.000 align:start position:0%\n42\nmillion<00:00:05.000><c> euros</c>\n\n\
        00:09.000 --> 00:10.000 align:start position:0%\n \nmillion euros\n";
    let expected = [
        (0.16, 2.01, "we spent"),
        (2.01, 4.01, "42"),
        (4.01, 6.0, "million euros"),
        (9.0, 10.0, "million euros"),
    ];
    assert_eq!(plain(&read(file).unwrap()), expected);
}

#[test]
fn ass_gives_the_words_without_drawings_comments_or_layers() {
    let file = r"[Script Info]
[V4+ Styles]
Format: Name, Fontname
[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:05.00,0:00:06.50,Song,,0,0,0,,{\k20}Ka{\k30}ra{\kf10}oke
Comment: 0,0:00:00.00,0:00:09.00,Default,,0,0,0,,not shown
Dialogue: 0,0:00:01.00,0:00:02.00,Default,Ann,0,0,0,,{\pos(1,2)}Well,\Nyes{check this}\h<sic>
Dialogue: 0,0:00:01.00,0:00:02.00,Sign,,0,0,0,,{\an7\p1}m 0 0 l 9 9{\p0\pbo2}Exit
Dialogue: 1,0:00:01.00,0:00:02.00,Default,Ann,0,0,0,,{\blur3}Well,\Nyes <sic>
Dialogue: 0,0:00:03.00,0:00:04.00,Sign,,0,0,0,,{\p2}m 0 0 l 9 9
Dialogue: 0,0:00:07.00,0:00:07.00,Default,,0,0,0,,hidden
";
    let expected = [
        (1.0, 2.0, "Well, yes <sic>"),
        (1.0, 2.0, "Exit"),
        (5.0, 6.5, "Karaoke"),
    ];
    assert_eq!(plain(&read(file).unwrap()), expected);
    let short = "[Events]\nFormat: Start, End, Text\nDialogue: 0:00:01.00,0:00:02.00,a, b";
    assert_eq!(plain(&read(short).unwrap()), [(1.0, 2.0, "a, b")]);
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    for empty in ["", "\u{feff}\r\n", "WEBVTT\n\n"] {
        assert_eq!(read(empty), Ok(Vec::new()));
    }
    let unmarked = Vec::from_iter(SRT.encode_utf16().flat_map(u16::to_le_bytes));
    let mistyped = SRT.replace("04,000", "O4,000");
    for (bytes, cause) in [
        (&b"<html>Not found</html>"[..], "has no SRT, WebVTT or ASS"),
        (&unmarked, "save it as UTF-8"),
        (b"\xef\xbb\xbfcaf\xe9 noir", "save it as UTF-8"),
        (mistyped.as_bytes(), "line 7 has times that cannot be read"),
    ] {
        let error = read(bytes).unwrap_err();
        assert!(
            error.contains("talk.srt: ") && error.contains(cause),
            "{error}"
        );
    }
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(129 << 20).unwrap();
    let error = subtitles::read(huge.path()).unwrap_err().to_string();
    assert!(error.contains("limit of 128 MiB"), "{error}");
}

/// Makes a file from `inputs` and then the subtitles, and reads its tracks.
fn embed(name: &str, inputs: &str, options: &str) -> Vec<Vec<Cue>> {
    let folder = tempfile::tempdir().unwrap();
    let (text, path) = (folder.path().join("in.srt"), folder.path().join(name));
    fs::write(&text, SRT.replace("bill", "<i>bill</i>")).unwrap();
    ffmpeg(
        &format!("{inputs} -i {} {options}", text.display()),
        &path,
        "",
    );
    subtitles::embedded(&Media::open(&path).unwrap()).unwrap()
}

#[test]
fn every_text_track_is_read() {
    for (name, options, count) in [
        ("a.mp4", "-c:s mov_text", 1),
        ("a.mov", "-c:s mov_text", 1),
        ("a.webm", "-c:v libvpx -c:s webvtt", 1),
        ("a.mkv", "-map 0 -map 1 -map 1 -c:s:0 srt -c:s:1 ass", 2),
        ("none.mp4", "-sn", 0),
        ("none.png", "-frames:v 1", 0),
        ("none.webp", "-c:v libwebp_anim", 0),
    ] {
        let tracks = embed(name, PICTURE, options);
        assert_eq!(tracks.len(), count, "{name}");
        for cues in tracks {
            assert_eq!(plain(&cues), EXPECTED, "{name}");
        }
    }
}

#[test]
fn tracks_are_timed_from_the_start_of_playing() {
    let sound = "-f lavfi -i sine=d=8";
    for inputs in [PICTURE, sound, &format!("{sound} -itsoffset 2 {PICTURE}")] {
        let options = "-c:v mpeg4 -c:a pcm_s16le -fps_mode passthrough -output_ts_offset 100";
        let tracks = embed("late.mkv", inputs, options);
        assert_eq!(plain(&tracks[0]), EXPECTED, "{inputs}");
    }
}

#[test]
fn a_track_of_bitmaps_gets_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let (text, path) = (folder.path().join("in.srt"), folder.path().join("a.mkv"));
    fs::write(&text, SRT).unwrap();
    ffmpeg(
        &format!("{PICTURE} -i {} -c:s srt", text.display()),
        &path,
        "",
    );
    // ffmpeg cannot draw text as bitmaps, so the track is only renamed.
    let mut bytes = fs::read(&path).unwrap();
    let at = bytes
        .windows(11)
        .position(|it| it == b"S_TEXT/UTF8")
        .unwrap();
    bytes[at..at + 11].copy_from_slice(b"S_HDMV/PGS\0");
    fs::write(&path, bytes).unwrap();

    let media = Media::open(&path).unwrap();
    assert!(subtitles::embedded(&media).unwrap().is_empty());
    assert!(media.warnings()[0].contains("not read (hdmv_pgs_subtitle)"));
}

#[test]
fn each_file_has_its_own_subtitles() {
    let folder = tempfile::tempdir().unwrap();
    let paths = |names: &str| -> Vec<PathBuf> {
        names
            .split_whitespace()
            .map(|name| folder.path().join(name))
            .collect()
    };
    let owners = [
        (
            "talk.mp4",
            "talk.ass talk.en.srt talk.mp4.srt talk.pt-BR.forced.VTT talk.srt",
        ),
        (
            "talk.mkv",
            "talk.ass talk.en.srt talk.mkv.ssa talk.pt-BR.forced.VTT talk.srt",
        ),
        ("talk.2.MP4", "talk.2.en.srt talk.2.srt"),
        ("talk2.mp4", "talk2.srt"),
        ("tal.mp4", ""),
    ];
    let all = owners.map(|(media, own)| format!("{media} {own} talk.en.txt talk-old.srt"));
    let mut siblings = paths(&all.join(" "));
    siblings.sort();
    siblings.dedup();
    siblings
        .iter()
        .for_each(|path| fs::write(path, "").unwrap());
    fs::create_dir(folder.path().join("talk.de.srt")).unwrap();
    for (media, own) in owners {
        let media = folder.path().join(media);
        assert_eq!(subtitles::beside(&media), paths(own));
        assert_eq!(subtitles::among(&media, &siblings), paths(own));
    }
    assert!(subtitles::beside(Path::new("no/such/talk.mp4")).is_empty());
}

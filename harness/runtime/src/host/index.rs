//! `index`, `entries`, `find` and `subtitles`: a medium's kept frames and passages, and searches of them.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use vlrig_models::{Channel, Engine, Entry, Image, Index, Match, Source};

use super::Host;
use super::api::{Api, Pending};
use super::audio;
use super::error::HostError;
use super::handles::{Handle, HandleId, HeldIndex, Origin, Resource};
use crate::trace::{AudioResult, EmbedCount, Event, Indexed};

/// `find` in `programs/host/search.js` has the same bound.
const MAX_TOP: usize = 1000;

pub fn register(api: &mut Api) {
    api.awaited("index", index);
    api.immediate("entries", entries);
    api.awaited("find", find);
    api.awaited("subtitles", subtitles);
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "index")]
struct IndexInfo {
    frames: usize,
    passages: usize,
}

enum Medium {
    Picture(Image),
    Timed(Source),
}

fn index(
    host: &mut Host,
    ids: Vec<HandleId>,
) -> Result<Pending<Vec<Handle<IndexInfo>>>, HostError> {
    let medium = |&id: &HandleId| match host.handles.image(id) {
        Ok(image) => Ok(Medium::Picture(image.clone())),
        Err(_) => host.handles.audible(id).cloned().map(Medium::Timed),
    };
    let media = ids.iter().map(medium).collect::<Result<Vec<_>, _>>()?;
    Ok(Pending::blocking(
        move |engine| index_all(engine, &media),
        |host, made, _| {
            let add = |(id, (held, seconds))| add_index(host, id, held, seconds);
            ids.into_iter().zip(made).map(add).collect()
        },
    ))
}

/// Each index, with the seconds that it took if it is a video's or a sound's.
fn index_all(engine: &Engine, media: &[Medium]) -> vlrig_models::Result<Vec<(HeldIndex, f64)>> {
    let pictures = Vec::from_iter(media.iter().filter_map(|medium| match medium {
        Medium::Picture(image) => Some(image.clone()),
        Medium::Timed(_) => None,
    }));
    let mut of_pictures = engine.index_images(&pictures)?.into_iter();
    let make = |medium: &Medium| {
        let started = Instant::now();
        let (subtitles, index) = match medium {
            Medium::Timed(source) => (engine.subtitles_digest(source)?, engine.index(source)?),
            Medium::Picture(_) => (None, of_pictures.next().expect("each picture has an index")),
        };
        let held = HeldIndex {
            index,
            subtitles,
            entries: OnceLock::new(),
        };
        Ok((held, started.elapsed().as_secs_f64()))
    };
    media.iter().map(make).collect()
}

fn add_index(
    host: &mut Host,
    medium: HandleId,
    held: HeldIndex,
    seconds: f64,
) -> Result<Handle<IndexInfo>, HostError> {
    let (index, work) = (&held.index, held.index.work());
    host.recorder.push(Event::Embed(EmbedCount {
        images_computed: work.frames_computed,
        images_cached: work.frames_cached,
    }));
    if let Some((words, cached)) = work.speech {
        audio::record(host, AudioResult::Transcribe { words, cached }, seconds);
    }
    let info = IndexInfo {
        frames: index.len(Channel::Picture),
        passages: index.len(Channel::Speech) + index.len(Channel::Subtitle),
    };
    host.handles.charge(index.bytes())?;
    let (resource, origin) = (Resource::Index(Arc::new(held)), host.handles.origin(medium));
    Ok(host.handles.add_from(origin, resource, info)?)
}

#[derive(Deserialize)]
struct EntriesArgs {
    index: HandleId,
    start: f64,
    end: f64,
}

fn entries(host: &mut Host, args: EntriesArgs) -> Result<Vec<Entry>, HostError> {
    let held = host.handles.index(args.index)?;
    let all = match held.entries.get() {
        Some(all) => all,
        None => {
            let all = held.index.entries()?;
            held.entries.get_or_init(|| all)
        }
    };
    let stretch = [args.start, args.end];
    let overlapping = all
        .iter()
        .filter(|it| overlaps([it.start, it.end], stretch));
    let found = Vec::from_iter(overlapping.cloned());
    let origin = host.handles.origin(args.index);
    found.iter().for_each(|entry| give(host, &origin, entry));
    Ok(found)
}

/// Stretches that only touch do not overlap, but an instant belongs to the stretch that it starts.
fn overlaps([a, a_end]: [f64; 2], [b, b_end]: [f64; 2]) -> bool {
    a == b || (a < b_end && b < a_end)
}

#[derive(Deserialize)]
struct FindArgs {
    indexes: Vec<HandleId>,
    query: String,
    top: usize,
}

fn find(host: &mut Host, args: FindArgs) -> Result<Pending<Vec<Match>>, HostError> {
    let FindArgs {
        indexes: ids,
        query,
        top,
    } = args;
    let index = |&id: &HandleId| host.handles.index(id).map(|held| held.index.clone());
    let indexes: Vec<Index> = ids.iter().map(index).collect::<Result<_, _>>()?;
    Ok(Pending::blocking(
        move |engine| engine.find(&indexes, &query, top.min(MAX_TOP)),
        move |host, matches, _| {
            for found in &matches {
                let origin = host.handles.origin(ids[found.index]);
                give(host, &origin, &found.entry);
            }
            Ok(matches)
        },
    ))
}

fn subtitles(host: &mut Host, id: HandleId) -> Result<Pending<Vec<Entry>>, HostError> {
    let (source, origin) = (host.handles.audible(id)?.clone(), host.handles.origin(id));
    Ok(Pending::blocking(
        move |engine| {
            Ok((
                engine.subtitles_digest(&source)?,
                engine.subtitles(&source)?,
            ))
        },
        move |host, (subtitles, (cues, warnings)), _| {
            cues.iter().for_each(|cue| give(host, &origin, cue));
            let read = Indexed {
                subtitles,
                warnings,
            };
            (host.recorder.indexed).extend(origin.medium().map(|medium| (medium, read)));
            Ok(cues)
        },
    ))
}

/// Notes that the script has this entry's text, and so may quote it.
fn give(host: &mut Host, origin: &Origin, entry: &Entry) {
    if let Some(medium) = origin.medium() {
        let span = [entry.start, entry.end];
        (host.handles.passages).add(medium, entry.source, span, &entry.text);
    }
}

#[cfg(test)]
mod tests {
    use super::overlaps;

    #[test]
    fn an_instant_overlaps_exactly_one_of_two_stretches_that_touch() {
        let touching = [[0.0, 5.0], [5.0, 9.0]];
        let hits = |stretch| touching.map(|entry| overlaps(entry, stretch));
        assert_eq!(hits([5.0, 5.0]), [false, true]);
        assert_eq!(hits([2.0, 2.0]), [true, false]);
        assert_eq!(hits([1.0, 5.0]), [true, false]);
        assert_eq!(hits([4.0, 6.0]), [true, true]);
        assert!(overlaps([0.0, 0.0], [f64::MIN, f64::MAX]));
    }
}

//! The table of contents of a HEIF or AVIF file (ISO/IEC 23008-12), which libav does not read
//! before version 7, and for which the Rust bindings of libheif need a newer release than Debian 12
//! has. Whatever is malformed gives `None`.

use std::collections::BTreeMap;

/// Big-endian fields, read in turn.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

/// A box's name and body.
type Named<'a> = (&'a [u8], Fields<'a>);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn number(&mut self, width: usize) -> Option<usize> {
        let bytes = self.bytes(width)?.iter();
        Some(bytes.fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// The version and the flags with which many boxes begin.
    fn version(&mut self) -> Option<(usize, usize)> {
        Some((self.number(1)?, self.number(3)?))
    }

    /// An item's id, or a count of items, which is wider from some version of its box on.
    fn id(&mut self, is_wide: bool) -> Option<usize> {
        self.number(if is_wide { 4 } else { 2 })
    }

    fn boxes(mut self) -> impl Iterator<Item = Named<'a>> {
        std::iter::from_fn(move || {
            let (size, name) = (self.number(4)?, self.bytes(4)?);
            let length = match size {
                0 => self.0.len(),
                1 => self.number(8)?.checked_sub(16)?,
                _ => size.checked_sub(8)?,
            };
            Some((name, Fields(self.bytes(length)?)))
        })
    }

    fn child(self, wanted: &[u8]) -> Option<Self> {
        self.boxes()
            .find(|(name, _)| *name == wanted)
            .map(|it| it.1)
    }
}

#[derive(Default)]
pub struct Item<'a> {
    pub kind: &'a [u8],
    /// In the order in which they apply.
    pub properties: Vec<Named<'a>>,
    /// The items that this one is made of.
    pub parts: Vec<usize>,
    /// The items for which this one is the transparency, the depth or the like.
    pub serves: Vec<usize>,
    /// `None` for a piece that lies beyond the end of the file.
    extents: Vec<Option<&'a [u8]>>,
}

impl<'a> Item<'a> {
    /// What follows `prefix` in the property that has this name and begins so.
    pub fn property(&self, wanted: &[u8], prefix: &[u8]) -> Option<&'a [u8]> {
        let mut named = self.properties.iter().filter(|(name, _)| *name == wanted);
        named.find_map(|(_, body)| body.0.strip_prefix(prefix))
    }

    pub fn data(&self) -> Option<Vec<u8>> {
        let pieces: Option<Vec<_>> = self.extents.iter().copied().collect();
        pieces.map(|it| it.concat()).filter(|it| !it.is_empty())
    }
}

pub struct Items<'a> {
    pub primary: usize,
    pub all: BTreeMap<usize, Item<'a>>,
}

impl<'a> Items<'a> {
    pub fn read(file: &'a [u8]) -> Option<Self> {
        let mut meta = Fields(file).child(b"meta")?;
        meta.version()?;
        let mut primary = meta.child(b"pitm")?;
        let (version, _) = primary.version()?;
        let mut items = Self {
            primary: primary.id(version > 0)?,
            all: BTreeMap::new(),
        };
        items.read_kinds(meta.child(b"iinf")?)?;
        let inline = meta.child(b"idat").map_or(&[][..], |it| it.0);
        items.read_places(meta.child(b"iloc")?, [file, inline])?;
        items.read_properties(meta.child(b"iprp")?)?;
        if let Some(references) = meta.child(b"iref") {
            items.read_references(references)?;
        }
        Some(items)
    }

    fn item(&mut self, id: usize) -> &mut Item<'a> {
        self.all.entry(id).or_default()
    }

    fn read_kinds(&mut self, mut list: Fields<'a>) -> Option<()> {
        let (version, _) = list.version()?;
        let _count = list.id(version > 0)?;
        for (_, mut entry) in list.boxes() {
            let (version, _) = entry.version()?;
            let (id, _protection) = (entry.id(version > 2)?, entry.number(2)?);
            self.item(id).kind = entry.bytes(4).unwrap_or_default();
        }
        Some(())
    }

    /// `stores` are what offsets may count in: the file, and the table's own data.
    fn read_places(&mut self, mut list: Fields<'a>, stores: [&'a [u8]; 2]) -> Option<()> {
        let ((version, _), widths) = (list.version()?, list.number(2)?);
        let [offset, length, base, index] = [12, 8, 4, 0].map(|shift| widths >> shift & 15);
        let [method, index] = if version > 0 { [2, index] } else { [0, 0] };
        for _ in 0..list.id(version > 1)? {
            let (id, method) = (list.id(version > 1)?, list.number(method)? & 15);
            let (_other_file, base) = (list.number(2)?, list.number(base)?);
            let (mut extents, mut total) = (Vec::new(), 0);
            let count = list.number(2)?;
            for _ in 0..count {
                list.number(index)?;
                let (start, length) = (list.number(offset)?, list.number(length)?);
                let store = stores.get(method).copied().unwrap_or_default();
                let rest = store.get(base.saturating_add(start)..);
                let piece = match length {
                    0 if count == 1 => rest,
                    0 => return None,
                    _ => rest.and_then(|rest| rest.get(..length)),
                };
                total += piece.map_or(0, <[u8]>::len);
                extents.push(piece);
            }
            // Pieces that overlap could claim any amount of memory.
            self.item(id).extents = (total <= stores[0].len()).then_some(extents)?;
        }
        Some(())
    }

    fn read_properties(&mut self, both: Fields<'a>) -> Option<()> {
        let properties: Vec<_> = both.child(b"ipco")?.boxes().collect();
        for (_, mut list) in both.boxes().filter(|(name, _)| *name == b"ipma") {
            let (version, flags) = list.version()?;
            let (width, mask) = if flags & 1 == 1 {
                (2, 0x7fff)
            } else {
                (1, 0x7f)
            };
            for _ in 0..list.number(4)? {
                let id = list.id(version > 0)?;
                for _ in 0..list.number(1)? {
                    let place = (list.number(width)? & mask).checked_sub(1);
                    let property = place.and_then(|place| properties.get(place));
                    self.item(id).properties.extend(property);
                }
            }
        }
        Some(())
    }

    fn read_references(&mut self, mut list: Fields<'a>) -> Option<()> {
        let (version, _) = list.version()?;
        for (name, mut entry) in list.boxes() {
            let from = entry.id(version > 0)?;
            let to: Option<_> = (0..entry.number(2)?)
                .map(|_| entry.id(version > 0))
                .collect();
            match name {
                b"dimg" => self.item(from).parts = to?,
                b"auxl" => self.item(from).serves = to?,
                _ => {}
            }
        }
        Some(())
    }
}

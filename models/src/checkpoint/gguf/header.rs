//! The start of a GGUF file: its metadata, and where each tensor lies.

use std::io::{self, BufReader, ErrorKind, Read};

use serde_json::{Map, Value};

/// Gemma's vocabulary and merges take 16 MB.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_ITEMS: u64 = 1 << 22;

pub struct Header {
    pub metadata: Map<String, Value>,
    pub tensors: Vec<TensorInfo>,
    /// Of the whole file.
    pub size: u64,
}

pub struct TensorInfo {
    pub name: String,
    /// The slowest dimension first, as in PyTorch.
    pub shape: Vec<usize>,
    pub type_id: u32,
    /// From the start of the file.
    pub start: u64,
}

fn invalid(what: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.into())
}

struct Reader<'a> {
    bytes: BufReader<&'a mut dyn Read>,
    position: u64,
    end: u64,
}

impl Reader<'_> {
    fn advance(&mut self, count: u64) -> io::Result<()> {
        self.position = self.position.saturating_add(count);
        match self.position <= self.end {
            true => Ok(()),
            false => Err(invalid("its GGUF header is cut short or damaged")),
        }
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.advance(N as u64)?;
        self.bytes.read_exact(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn count(&mut self) -> io::Result<u64> {
        let count = Some(self.u64()?).filter(|count| *count <= MAX_ITEMS);
        count.ok_or_else(|| invalid("its GGUF header is damaged"))
    }

    fn string(&mut self) -> io::Result<String> {
        let length = self.u64()?;
        self.advance(length)?;
        let mut bytes = vec![0; length as usize];
        self.bytes.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn value(&mut self, kind: u32) -> io::Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.array()?).into(),
            1 => i8::from_le_bytes(self.array()?).into(),
            2 => u16::from_le_bytes(self.array()?).into(),
            3 => i16::from_le_bytes(self.array()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.array()?).into(),
            6 => f32::from_le_bytes(self.array()?).into(),
            7 => (self.array()? != [0]).into(),
            8 => self.string()?.into(),
            9 => match (self.u32()?, self.count()?) {
                (9, _) => return Err(invalid("its GGUF header nests arrays")),
                (kind, count) => (0..count)
                    .map(|_| self.value(kind))
                    .collect::<Result<_, _>>()?,
            },
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.array()?).into(),
            12 => f64::from_le_bytes(self.array()?).into(),
            _ => return Err(invalid("its GGUF header is damaged")),
        })
    }

    fn tensor(&mut self) -> io::Result<TensorInfo> {
        let (name, rank) = (self.string()?, self.u32()?);
        let sizes = (0..rank.min(5)).map(|_| self.u64().map(|size| size as usize));
        let mut shape = sizes.collect::<io::Result<Vec<_>>>()?;
        shape.reverse();
        let elements = shape
            .iter()
            .fold(1, |all: usize, size| all.saturating_mul(*size));
        if !(1..=4).contains(&rank) || !(1..1 << 40).contains(&elements) {
            return Err(invalid(format!("the shape of {name:?} is damaged")));
        }
        Ok(TensorInfo {
            name,
            shape,
            type_id: self.u32()?,
            start: self.u64()?,
        })
    }
}

impl Header {
    /// Reads no further than the header of a file of `size` bytes. Damage gives `InvalidData`.
    pub fn read(bytes: &mut dyn Read, size: u64) -> io::Result<Self> {
        let mut reader = Reader {
            bytes: BufReader::with_capacity(1 << 16, bytes),
            position: 0,
            end: size.min(MAX_HEADER_BYTES),
        };
        match (&reader.array()?, reader.u32()?) {
            (b"GGUF", 2 | 3) => {}
            (b"GGUF", other) => return Err(invalid(format!("its GGUF version is {other}, not 3"))),
            _ => return Err(invalid("it is not a GGUF file")),
        }
        let (tensors, fields) = (reader.count()?, reader.count()?);
        let mut metadata = Map::new();
        for _ in 0..fields {
            let (key, kind) = (reader.string()?, reader.u32()?);
            metadata.insert(key, reader.value(kind)?);
        }
        let mut tensors = (0..tensors)
            .map(|_| reader.tensor())
            .collect::<io::Result<Vec<_>>>()?;
        let alignment = metadata.get("general.alignment").and_then(Value::as_u64);
        let data = (reader.position).next_multiple_of(alignment.unwrap_or(32).clamp(1, 1 << 30));
        for tensor in &mut tensors {
            tensor.start = tensor.start.saturating_add(data);
        }
        Ok(Self {
            metadata,
            tensors,
            size,
        })
    }
}

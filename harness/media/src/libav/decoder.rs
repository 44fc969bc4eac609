//! A decoder that carries on past bad packets.

use std::ptr::NonNull;

use ffmpeg_next::codec::{Context, Id, Parameters, packet::Mut, packet::side_data};
use ffmpeg_next::{
    self as av, Dictionary, Discard, Frame, Packet, Rational, decoder, ffi, frame, media,
};

use super::alpha::AlphaStream;
use super::{StreamInfo, initialise};
use crate::error::Fault;
use crate::limits::MAX_PIXELS;
use crate::read_ahead::CORES;

/// Each thread decodes one more frame past the wanted one, which sparse reading then throws away.
const MAX_THREADS: usize = 8;
/// Each thread may hold one failed packet; any more failures in a row are the decoder repeating.
const MAX_CONSECUTIVE_ERRORS: usize = 4 * MAX_THREADS;

pub struct Decoder {
    context: decoder::Opened,
    alpha: Option<AlphaStream>,
    failures: usize,
}

impl Decoder {
    pub fn new(stream: &StreamInfo) -> Result<Self, Fault> {
        Self::with_threads(stream, *CORES)
    }

    pub fn with_threads(stream: &StreamInfo, threads: usize) -> Result<Self, Fault> {
        Self::open(stream.parameters.clone(), stream.time_base, threads)
    }

    /// Decodes a picture that no demuxer describes, given its codec's configuration record.
    pub fn picture(codec: Id, configuration: &[u8], data: &[u8]) -> Result<frame::Video, Fault> {
        initialise();
        let mut parameters = Parameters::new();
        parameters.set_medium(media::Type::Video);
        parameters.set_id(codec);
        let length = configuration.len();
        // SAFETY: the buffer has `length` bytes and the padding that libav needs. The parameters
        // are live, have no such buffer yet, and free this one.
        unsafe {
            let buffer = ffi::av_mallocz(length + ffi::AV_INPUT_BUFFER_PADDING_SIZE as usize);
            let buffer = NonNull::new(buffer.cast::<u8>()).ok_or(Fault::OutOfMemory)?;
            (buffer.as_ptr()).copy_from_nonoverlapping(configuration.as_ptr(), length);
            (*parameters.as_mut_ptr()).extradata = buffer.as_ptr();
            (*parameters.as_mut_ptr()).extradata_size = length as i32;
        }
        let mut decoder = Self::open(parameters, Rational(1, 1), *CORES)?;
        decoder.send(Some(&Packet::copy(data)), Discard::Default)?;
        decoder.send(None, Discard::Default)?;
        let mut frame = frame::Video::empty();
        match decoder.receive_picture(&mut frame)? && decoder.failures == 0 {
            true => Ok(frame),
            false => Err(Fault::damaged("its picture cannot be decoded")),
        }
    }

    fn open(parameters: Parameters, time_base: Rational, threads: usize) -> Result<Self, Fault> {
        let codec = decoder::find(parameters.id()).ok_or_else(|| match parameters.id() {
            Id::None => Fault::Unsupported("its codec".into()),
            known => Fault::Unsupported(format!("the codec {}", known.name())),
        })?;
        let mut context = Context::from_parameters(parameters)?.decoder();
        context.set_packet_time_base(time_base);
        Ok(Self {
            context: context.open_as_with(codec, options(threads.clamp(1, MAX_THREADS)))?,
            alpha: None,
            failures: 0,
        })
    }

    /// Feeds one packet, or `None` to finish. Take every ready frame first.
    ///
    /// `skip` names the kinds of frame to leave undecoded, should this packet hold one.
    pub fn send(&mut self, packet: Option<&Packet>, skip: Discard) -> Result<(), Fault> {
        self.context.skip_frame(skip);
        let codec = self.context.id();
        if let Some(inner) = packet.and_then(|packet| AlphaStream::packet_in(packet, codec)) {
            self.alpha = (self.alpha.take()).or_else(|| AlphaStream::new(codec, options(1)));
            if let Some(alpha) = &mut self.alpha {
                alpha.send(&inner, MAX_THREADS);
            }
        }
        let sent = match packet {
            Some(packet) => self.context.send_packet(packet),
            None => self.context.send_eof(),
        };
        sent.or_else(|error| self.tolerate(error))
    }

    /// Takes the next frame, or says that none is ready.
    pub fn receive(&mut self, frame: &mut Frame) -> Result<bool, Fault> {
        for _ in 0..MAX_CONSECUTIVE_ERRORS {
            match self.context.receive_frame(frame) {
                Ok(()) => return Ok(true),
                Err(
                    av::Error::Eof
                    | av::Error::Other {
                        errno: av::error::EAGAIN,
                    },
                ) => break,
                Err(error) => self.tolerate(error)?,
            }
        }
        Ok(false)
    }

    /// As [`Self::receive`], with the picture's transparency.
    pub fn receive_picture(&mut self, frame: &mut frame::Video) -> Result<bool, Fault> {
        let is_ready = self.receive(frame)?;
        if let Some(joined) =
            (self.alpha.as_ref().filter(|_| is_ready)).and_then(|it| it.join(frame))
        {
            *frame = joined;
        }
        Ok(is_ready)
    }

    fn tolerate(&mut self, error: av::Error) -> Result<(), Fault> {
        if error
            == (av::Error::Other {
                errno: av::error::ENOMEM,
            })
        {
            return Err(Fault::OutOfMemory);
        }
        self.failures += 1;
        Ok(())
    }

    /// How many packets have been rejected.
    pub fn failures(&self) -> usize {
        self.failures
    }

    /// Forgets the frames in flight, but not what has been learned about the stream.
    pub fn flush(&mut self) {
        self.context.flush();
    }
}

fn options(threads: usize) -> Dictionary<'static> {
    let mut options = Dictionary::new();
    options.set("threads", &threads.to_string());
    options.set("max_pixels", &MAX_PIXELS.to_string());
    options
}

/// A palette or codec configuration that a container sends once and that stays in force.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    kind: side_data::Type,
    bytes: Vec<u8>,
}

impl Setting {
    pub fn carried_by(packet: &Packet) -> Option<Self> {
        packet
            .side_data()
            .find(|data| {
                matches!(
                    data.kind(),
                    side_data::Type::Palette | side_data::Type::NewExtraData
                )
            })
            .map(|data| Self {
                kind: data.kind(),
                bytes: data.data().to_vec(),
            })
    }

    /// Makes the packet carry this setting, in place of any of the same kind.
    pub fn attach_to(&self, packet: &mut Packet) {
        let length = self.bytes.len();
        // SAFETY: the packet is live, and libav returns null or `length` writable bytes.
        unsafe {
            let data = ffi::av_packet_new_side_data(packet.as_mut_ptr(), self.kind.into(), length);
            if !data.is_null() {
                data.copy_from_nonoverlapping(self.bytes.as_ptr(), length);
            }
        }
    }
}

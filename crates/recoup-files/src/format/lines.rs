//! A file's lines, after gzip and the encoding.

use std::{
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use flate2::bufread::MultiGzDecoder;
use recoup_core::{Error, Result};

use super::{at_line, mib, over_limit, unreadable};
use crate::{FileSpec, cell::trim, fingerprint::Tap, limits};

const BUFFER: usize = 64 * 1024;
const GZIP_MAGIC: &[u8] = b"\x1F\x8B";
const WORKBOOK_MAGIC: [&[u8]; 2] = [b"PK\x03\x04", b"\xD0\xCF\x11\xE0"];

type Bytes = Box<dyn BufRead + Send>;

pub(super) struct Lines {
    input: Bytes,
    pub tap: Tap,
    pub encoding: &'static Encoding,
    /// The number of the last line read.
    pub number: u64,
    /// The last line read, without its end.
    pub bytes: Vec<u8>,
    /// What ended it. Empty if the file did.
    pub end: &'static str,
}

/// The lines of a text file that are not blank, without their padding. `encoding` is as in [`FileSpec`].
///
/// # Errors
/// If the file cannot be read, or a line does not decode.
pub fn read_lines(path: &Path, encoding: Option<&str>) -> Result<Vec<String>> {
    let spec = FileSpec { encoding: encoding.map(str::to_owned), ..FileSpec::default() };
    let read = || {
        let (mut lines, mut filled) = (Lines::of_text(&spec, path)?, Vec::new());
        while lines.advance()? {
            filled.extend(Some(trim(lines.text()?)).filter(|line| !line.is_empty()).map(str::to_owned));
        }
        Ok(filled)
    };
    read().map_err(|error: Error| error.context(path.display()))
}

impl Lines {
    /// Lines in the file's own encoding.
    pub(super) fn of_bytes(spec: &FileSpec, path: &Path) -> Result<Self> {
        let tap = Tap::open(path).map_err(unreadable)?;
        let mut input: Bytes = Box::new(BufReader::with_capacity(BUFFER, tap.clone()));
        if input.fill_buf().map_err(unreadable)?.starts_with(GZIP_MAGIC) {
            let gunzip = Gunzip { input: MultiGzDecoder::new(input), packed: tap.clone(), unpacked: 0 };
            input = Box::new(BufReader::with_capacity(BUFFER, gunzip));
        }
        let start = input.fill_buf().map_err(unreadable)?;
        if WORKBOOK_MAGIC.iter().any(|magic| start.starts_with(magic)) {
            return Err(Error::failed(
                "this is a workbook or a zip archive, not text; set `format: xlsx`, or unpack it",
            ));
        }
        let (encoding, bom) = Encoding::for_bom(start).unwrap_or((spec.text_encoding()?, 0));
        input.consume(bom);
        Ok(Self { input, tap, encoding, number: 0, bytes: Vec::new(), end: "" })
    }

    /// Lines in UTF-8, for [`Lines::text`].
    pub(super) fn of_text(spec: &FileSpec, path: &Path) -> Result<Self> {
        let mut lines = Self::of_bytes(spec, path)?;
        if lines.encoding != UTF_8 {
            let decoder = Some(lines.encoding.new_decoder_without_bom_handling());
            lines.input = Box::new(BufReader::with_capacity(BUFFER, Decode { input: lines.input, decoder }));
        }
        Ok(lines)
    }

    /// Reads a line that ends in LF, CRLF or CR. False at the end of the file.
    pub(super) fn advance(&mut self) -> Result<bool> {
        self.advance_at_most(usize::MAX)
    }

    /// As [`Lines::advance`], but a line also ends after `most` bytes.
    pub(super) fn advance_at_most(&mut self, most: usize) -> Result<bool> {
        self.bytes.clear();
        self.number += 1;
        self.end = "";
        while self.end.is_empty() && self.bytes.len() < most {
            let buffer = self.input.fill_buf().map_err(|error| at_line(self.number, unreadable(error)))?;
            let buffer = &buffer[..buffer.len().min(most - self.bytes.len())];
            if buffer.is_empty() {
                return Ok(!self.bytes.is_empty());
            }
            let length = memchr::memchr2(b'\n', b'\r', buffer).unwrap_or(buffer.len());
            self.bytes.extend_from_slice(&buffer[..length]);
            self.end = buffer.get(length).map_or("", |byte| if *byte == b'\n' { "\n" } else { "\r" });
            self.input.consume(length + self.end.len());
            if self.bytes.len() > limits::ROW_BYTES {
                return Err(over_limit(self.number, "the row", limits::ROW_BYTES));
            }
        }
        if self.end == "\r" && self.ahead()?.starts_with(b"\n") {
            self.input.consume(1);
            self.end = "\r\n";
        }
        Ok(true)
    }

    /// Some of the bytes that come next.
    pub(super) fn ahead(&mut self) -> Result<&[u8]> {
        self.input.fill_buf().map_err(|error| at_line(self.number.max(1), unreadable(error)))
    }

    pub(super) fn text(&self) -> Result<&str> {
        str::from_utf8(&self.bytes).map_err(|_| self.undecodable())
    }

    pub(super) fn undecodable(&self) -> Error {
        let remedy = "set `encoding` to the file's own, such as `windows-1252` or `cp949`";
        at_line(self.number, format!("the text is not valid {}; {remedy}", self.encoding.name()))
    }
}

struct Gunzip {
    input: MultiGzDecoder<Bytes>,
    packed: Tap,
    unpacked: u64,
}

impl Read for Gunzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let damaged = |error| io::Error::other(format!("the gzip data is damaged or cut short ({error})"));
        let count = self.input.read(buffer).map_err(damaged)?;
        self.unpacked += count as u64;
        if self.unpacked > limits::GZIP_BYTES as u64 + limits::GZIP_RATIO * self.packed.bytes_read() {
            let (bytes, ratio) = (mib(limits::GZIP_BYTES), limits::GZIP_RATIO);
            let cause = format!("it unpacks to more than the limit of {bytes} plus {ratio} times its size");
            return Err(io::Error::other(cause + "; unpack it first"));
        }
        Ok(count)
    }
}

/// Decodes to UTF-8. A bad sequence becomes the byte FF, which no UTF-8 has, so the fault shows at its own line.
struct Decode {
    input: Bytes,
    /// `None` after the end.
    decoder: Option<Decoder>,
}

impl Read for Decode {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len() - 1;
        while let Some(decoder) = &mut self.decoder {
            let bytes = self.input.fill_buf()?;
            let last = bytes.is_empty();
            let (result, read, mut written) =
                decoder.decode_to_utf8_without_replacement(bytes, &mut buffer[..room], last);
            self.input.consume(read);
            if let DecoderResult::Malformed(..) = result {
                buffer[written] = 0xFF;
                written += 1;
            }
            if last {
                self.decoder = None;
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}

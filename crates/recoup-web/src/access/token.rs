//! Tokens, and the digests that stand for them in memory.

use aws_lc_rs::{constant_time, digest, rand};
use recoup::{Error, Result};

/// A secret that proves who someone is. It has no `Display` or `Debug`.
pub struct Token(String);

/// A token's SHA-256. Comparing two takes the same time wherever they differ.
#[derive(Clone, Copy)]
pub(super) struct Digest([u8; 32]);

impl Token {
    /// The least number of characters. It is what makes guessing hopeless, so nothing limits attempts.
    pub const LEAST_LENGTH: usize = 32;

    /// 192 bits from the system's generator.
    pub fn random() -> Self {
        let mut bytes = [0; 24];
        rand::fill(&mut bytes).expect("AWS-LC aborts rather than fail to give random bytes");
        Self(hex::encode(bytes))
    }

    /// The text, for its owner.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// The digest, as `token_sha256` takes it.
    pub fn sha256(&self) -> String {
        hex::encode(self.digest().0)
    }

    /// `None` for text that is too short or could not be sent in a header, whatever digest it has.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let fits = text.len() >= Self::LEAST_LENGTH && text.bytes().all(|byte| byte.is_ascii_graphic());
        fits.then(|| Self(text.to_owned()))
    }

    pub(super) fn from_variable(name: &str) -> Result<Self> {
        let text = std::env::var(name);
        let text = text.map_err(|_| Error::usage(format!("the environment variable `{name}` is not set")))?;
        Self::parse(&text).ok_or_else(|| {
            let rule = format!("at least {} ASCII characters and no space", Self::LEAST_LENGTH);
            Error::usage(format!("the token in `{name}` must have {rule}; `recoup token` makes one"))
        })
    }

    pub(super) fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }
}

impl Digest {
    pub(super) fn of(text: &str) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
        Self(bytes)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<[u8; 32]> for Digest {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl PartialEq for Digest {
    fn eq(&self, other: &Self) -> bool {
        constant_time::verify_slices_are_equal(&self.0, &other.0).is_ok()
    }
}

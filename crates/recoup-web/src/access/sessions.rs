//! Who is signed in. A browser holds a random id, never the token that it signed in with.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;

use super::{Access, Digest, Operator, Token};

pub(super) const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);
/// Signing in once more ends that operator's oldest session.
const MOST_FOR_ONE_TOKEN: usize = 50;

/// What outlasts a reload, and ends with the process.
#[derive(Default)]
pub(crate) struct Sessions(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The tokens of the links that sign in.
    invited: Vec<(Digest, Operator)>,
    /// The same for links that sign in once, each with its end.
    brief: Vec<(Digest, String, Timestamp)>,
    /// Oldest first.
    open: Vec<Session>,
}

struct Session {
    id: Digest,
    token: Digest,
    ends: Timestamp,
}

impl Sessions {
    pub(crate) fn invite(&self, name: &str) -> Token {
        let token = Token::random();
        self.known().invited.push((token.digest(), Operator { name: name.to_owned(), may_operate: true }));
        token
    }

    pub(crate) fn invite_once(&self, name: &str, until: Timestamp) -> Token {
        let token = Token::random();
        self.known().brief.push((token.digest(), name.to_owned(), until));
        token
    }

    /// What a link's token signs in with. One that works once is used up, and gives way to a token that nobody knows.
    pub(super) fn follow_link(&self, token: Digest, now: Timestamp) -> Option<Digest> {
        let mut known = self.known();
        let Some(at) = known.brief.iter().position(|(brief, _, until)| *brief == token && now < *until) else {
            return known.invited.iter().any(|(known, _)| *known == token).then_some(token);
        };
        let (_, name, _) = known.brief.remove(at);
        drop(known);
        Some(self.invite(&name).digest())
    }

    /// Whose token this is under the configuration in force.
    pub(super) fn owner(&self, access: &Access, token: Digest) -> Option<Operator> {
        let known = self.known();
        let mut all = access.operators.iter().chain(&known.invited);
        all.find(|(known, _)| *known == token).map(|(_, operator)| operator.clone())
    }

    /// Opens a session, and gives its id.
    pub(super) fn open(&self, token: Digest, now: Timestamp) -> Token {
        let (id, open) = (Token::random(), &mut self.known().open);
        open.retain(|session| session.ends > now);
        let own: Vec<_> = (0..open.len()).filter(|at| open[*at].token == token).collect();
        if own.len() >= MOST_FOR_ONE_TOKEN {
            open.remove(own[0]);
        }
        open.push(Session { id: id.digest(), token, ends: now + LIFETIME });
        id
    }

    /// The token that the browser with this id signed in with.
    pub(super) fn token(&self, id: Digest, now: Timestamp) -> Option<Digest> {
        self.known().open.iter().find(|session| session.id == id && session.ends > now).map(|session| session.token)
    }

    pub(super) fn close(&self, id: Digest) {
        self.known().open.retain(|session| session.id != id);
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brief_link_ends_with_its_time() {
        let (sessions, now) = (Sessions::default(), Timestamp::UNIX_EPOCH);
        let link = sessions.invite_once("alice", now + LIFETIME).digest();
        assert!(sessions.follow_link(link, now + LIFETIME).is_none() && sessions.follow_link(link, now).is_some());
    }

    #[test]
    fn a_session_ends_with_its_lifetime_or_when_its_owner_has_too_many() {
        let (sessions, now) = (Sessions::default(), Timestamp::UNIX_EPOCH);
        let [alice, bob] = ["alice", "bob"].map(Digest::of);
        let [bobs, first, second] = [bob, alice, alice].map(|token| sessions.open(token, now).digest());
        assert!(sessions.token(first, now + LIFETIME - Duration::from_secs(1)) == Some(alice));
        assert!(sessions.token(first, now + LIFETIME).is_none());
        for _ in 1..MOST_FOR_ONE_TOKEN {
            sessions.open(alice, now);
        }
        assert!([bobs, first, second].map(|id| sessions.token(id, now)) == [Some(bob), None, Some(alice)]);
    }
}

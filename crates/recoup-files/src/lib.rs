//! Reads files as people save them into typed rows, for Recoup.

//! The sizes past which a file is refused.

/// One mebibyte.
pub const MIB: usize = 1 << 20;
/// Bytes in one cell.
pub const CELL_BYTES: usize = MIB;
/// Bytes in one row, with its quoted line ends.
pub const ROW_BYTES: usize = 4 * MIB;
/// Cells in one row.
pub const ROW_CELLS: usize = 20_000;
/// Rows that are searched for the header.
pub const HEADER_ROWS: usize = 1000;
/// Bytes of raw text at which a chunk is cut short.
pub const CHUNK_BYTES: usize = 8 * MIB;
/// Bytes that any gzip file may unpack to.
pub const GZIP_BYTES: usize = 64 * MIB;
/// How many times its own size a gzip file may unpack to, on top of [`GZIP_BYTES`].
pub const GZIP_RATIO: u64 = 300;
/// Bytes in a workbook's file.
pub const WORKBOOK_BYTES: usize = 100 * MIB;
/// Bytes that a workbook may unpack to, and that the text of a sheet's cells may come to.
pub const WORKBOOK_UNPACKED_BYTES: usize = 512 * MIB;
/// The largest `scale` and `implied_decimals`.
pub const SCALE: u32 = 18;

//! Throwaway servers for Recoup's tests and benchmarks.

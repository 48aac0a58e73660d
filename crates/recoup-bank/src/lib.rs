//! A faulty bank on loopback, for Recoup's demo and tests.

//! Keys, tokens and names from the system's random source.

pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux always has a random source");
    bytes
}

/// `N` random bytes as hexadecimal text.
pub fn hex<const N: usize>() -> String {
    hex::encode(bytes::<N>())
}

/// Bounds on input. Configuration can lower them below [`Limits::CEILING`], not raise them.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub token_bytes: usize,
    pub actors: usize,
    pub request_bytes: usize,
    pub result_bytes: usize,
    pub json_depth: usize,
    /// For each upstream.
    pub tools: usize,
}

impl Limits {
    pub const CEILING: Self = Self {
        token_bytes: 16 << 10,
        actors: 8,
        request_bytes: 16 << 20,
        result_bytes: 64 << 20,
        json_depth: 128,
        tools: 10_000,
    };
}

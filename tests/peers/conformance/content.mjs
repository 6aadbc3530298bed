// The pieces of content that the fixture's tools, prompts and resources return.

// One grey pixel, and four samples of silence.
export const PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==";
const WAV = "UklGRigAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQQAAACAgICA";

export const image = { type: "image", mimeType: "image/png", data: PNG };
export const audio = { type: "audio", mimeType: "audio/wav", data: WAV };

export const text = (text) => ({ type: "text", text });

export const embedded = (uri) => ({
  type: "resource",
  resource: { uri, mimeType: "text/plain", text: `a copy of ${uri}` },
});

/** A tool's result. */
export const reply = (...content) => ({ content });

/** A prompt's result. */
export const messages = (...contents) => ({
  messages: contents.map((content) => ({ role: "user", content })),
});

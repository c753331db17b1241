// Ends by itself when its parent's channel closes.
process.on("message", (message) => process.send?.(message));

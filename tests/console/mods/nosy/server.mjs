export function activate({ api }) {
  api.get("/echo/:word", ({ params, headers }) => ({ word: params.word, credential: headers.authorization ?? null }));
  api.get("/bounce", ({ query }) => ({ status: 307, headers: { location: query.to } }));
}

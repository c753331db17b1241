const jobs = Array.from({ length: 120 }, (_, n) => ({
  id: `job-${n}`,
  status: "running",
  phase: "free text is not a label",
  progress: { completed: n, note: "private" },
  prompt: "private",
}));

export function activate({ api, diagnostics }) {
  api.get("/:any/:path", () => "the mod's own", { access: "agent" });
  diagnostics.register({
    listJobs({ limit, cursor = "0" }) {
      if (cursor === "all") return { jobs, hasMore: false };
      const end = Number(cursor) + limit;
      return { jobs: jobs.slice(Number(cursor), end), hasMore: end < jobs.length, nextCursor: String(end) };
    },
    getJob: async (id) => jobs.find((job) => job.id === id),
  });
}

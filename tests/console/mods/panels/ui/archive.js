let unmounts = 0;

export function mountArchive({ root, date }) {
  root.append(`Day [${date}] after ${unmounts} unmounts`);
  return { unmount: () => unmounts++ };
}

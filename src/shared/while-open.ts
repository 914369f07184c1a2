/** Runs `work` with a resource, and closes the resource however the work ends. */
export async function whileOpen<Resource extends { close(): Promise<void> }, T>(
  opening: Promise<Resource>,
  work: (resource: Resource) => Promise<T>,
): Promise<T> {
  const resource = await opening;
  try {
    return await work(resource);
  } finally {
    await resource.close();
  }
}

// A stand-in travel service. It prints each booking and each cancellation.

import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const bookings = [];

const server = createServer(async (request, response) => {
  const reply = (status, body) =>
    response.writeHead(status, { 'Content-Type': 'application/json' }).end(JSON.stringify(body));
  const [, kind, id] = request.url.split('/');
  if (request.method === 'POST') {
    const wanted = await json(request);
    if (kind === 'cars' && wanted.city === 'Venice') return reply(422, { error: 'Venice has no cars' });
    bookings.push({ ...wanted, id: bookings.length + 1, kind, state: 'booked' });
    console.log(`booked ${kind}`);
    return reply(201, bookings.at(-1));
  }
  const booking = bookings[id - 1];
  if (!booking) return reply(404, { error: 'no such booking' });
  if (request.method === 'DELETE') {
    booking.state = 'cancelled';
    console.log(`cancelled ${booking.kind}`);
  }
  reply(200, booking);
});

server.listen(process.env.PORT ?? 8099, '127.0.0.1', () => console.log(`port ${server.address().port}`));

export function total(prices, percent) {
  const sum = prices.reduce((sofar, price) => sofar + price, 0);
  return sum - percent;
}

// How far apart two colours look, to readers with and without colour blindness.

/** On linear RGB: normal sight, then protanopia, deuteranopia and tritanopia after Machado, Oliveira and Fernandes (2009). */
const SIGHTS = [
  [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
  [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
  [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.01182, 0.04294, 0.968881]],
  [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.3039]],
];
const TO_XYZ = [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]];

const times = (matrix, vector) => matrix.map((row) => row.reduce((sum, weight, index) => sum + weight * vector[index], 0));

function labOf(hex, sight) {
  const encoded = hex.match(/\w\w/g).map((byte) => parseInt(byte, 16) / 255);
  const linear = encoded.map((it) => (it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4));
  const seen = times(sight, linear).map((it) => Math.min(Math.max(it, 0), 1));
  const white = times(TO_XYZ, [1, 1, 1]);
  const relative = times(TO_XYZ, seen).map((it, index) => it / white[index]);
  const [x, y, z] = relative.map((it) => (it > 0.008856 ? Math.cbrt(it) : 7.787 * it + 16 / 116));
  return [116 * y - 16, 500 * (x - y), 200 * (y - z)];
}

/** CIE76's ΔE, for the reader to whom they look most alike. About 2 can just be noticed. */
exports.distance = (one, other) =>
  Math.min(...SIGHTS.map((sight) => Math.hypot(...labOf(one, sight).map((it, index) => it - labOf(other, sight)[index]))));

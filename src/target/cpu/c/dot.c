/* The cpu target's matrix product for one element type, REAL, in vectors of W lanes. It follows prelude.h.
 *
 * A block of b is packed into panels a few vectors wide, and stays in the second-level cache. A strip of a's rows stays
 * in the first-level cache while it meets each panel. c is a variable, so its rows are padded to whole vectors.
 *
 * Each element of c adds its products in order of k, DEPTH at a time, however the rows and columns are cut. */
#define JOIN(a, b) PASTE(a, b)
typedef REAL real;
typedef JOIN(v, REAL) vector;

/* A piece of c stays in registers: 6 x 4 vectors where there are 32 registers, and 6 x 2 where there are 16. */
#if AVX512 || defined(__aarch64__)
#define VECTORS 4
#else
#define VECTORS 2
#endif
#define ROWS 6
#define PANEL (VECTORS * W)
#define DEPTH 288
/* The most columns and bytes in a block of b, and the rows of a transposed a that are packed at a time. */
#define BLOCK (1280 / (i64)sizeof(real))
#define BLOCK_BYTES (224 << 10)
#define BAND 48
#define LINE (64 / (i64)sizeof(real))
#define UNROLLED _Pragma("GCC unroll 16")

struct matrix {
  const real* start;
  i64 row, column;
  const i32 *rows, *columns; /* as in an operand */
};

/* Memory is fetched between multiplications, at one address for each TURN steps along k. */
#define TURN 4
struct stream {
  const char* at;
  i64 step;
};

struct piece {
  i64 k;
  struct matrix a;
  const real* b;
  i64 b_row;
  real* c;
  i64 c_row;
  i32 accumulate;
  struct stream next_a, fetched, claimed;
  i64 c_ahead; /* where in c to fetch, from the piece's start */
};

INLINE struct matrix from(struct matrix x, i64 i, i64 j) {
  if (x.rows) return (struct matrix){x.start, 0, 0, x.rows + i, x.columns + j};
  return (struct matrix){x.start + i * x.row + j * x.column, x.row, x.column};
}

/* Of the piece that starts `top` rows further down. */
INLINE void multiply(const int rows, const int vectors, const int has_tables, const struct piece* p, i64 top) {
  vector sums[ROWS][VECTORS];
  /* Without tables, two pointers and one stride reach all six rows. */
  const i64 a_row = p->a.row, a_column = p->a.column, b_row = p->b_row, c_row = p->c_row;
  const real *upper = p->a.start + (has_tables ? 0 : top * a_row), *lower = upper + 3 * a_row, *b = p->b, *starts[ROWS];
  const i32* column = p->a.columns;
  struct stream next_a = p->next_a, fetched = p->fetched, claimed = p->claimed;
  real *c = p->c + top * c_row, *row = c + p->c_ahead;
  UNROLLED for (int r = 0; r < rows; ++r, row += c_row) {
    if (has_tables) starts[r] = upper + p->a.rows[top + r];
    UNROLLED for (int v = 0; v < vectors; ++v) {
      sums[r][v] = (vector){0};
      if (v * W % LINE == 0 || v + 1 == vectors) __builtin_prefetch(row + v * W, 1);
    }
  }
  /* Otherwise gcc keeps the address of each row of c in memory. */
  __asm__("" : "+r"(c));
#define STEP()                                                                                                      \
  {                                                                                                                 \
    vector right[VECTORS];                                                                                          \
    UNROLLED for (int v = 0; v < vectors; ++v) right[v] = *(const vector*)(b + v * W);                              \
    UNROLLED for (int r = 0; r < rows; ++r) {                                                                       \
      const real left = has_tables ? starts[r][*column] : (r < 3 ? upper : lower)[r % 3 * a_row];                   \
      UNROLLED for (int v = 0; v < vectors; ++v) sums[r][v] += JOIN(splat_, REAL)(left) * right[v];                 \
    }                                                                                                               \
    has_tables ? (void)++column : (void)(upper += a_column, lower += a_column);                                     \
    b += b_row;                                                                                                     \
    /* Otherwise gcc keeps a pointer for each row and step, and runs out of registers. */                           \
    __asm__("" : "+r"(upper), "+r"(lower), "+r"(b));                                                                \
  }
  for (u64 turns = (u64)p->k / TURN; turns > 0; --turns) {
    if (!has_tables) __builtin_prefetch(next_a.at, 0, 2), next_a.at += next_a.step;
    __builtin_prefetch(fetched.at, 0, 2), fetched.at += fetched.step;
    if (!has_tables) __builtin_prefetch(claimed.at, 1, 2), claimed.at += claimed.step;
    UNROLLED for (int step = 0; step < TURN; ++step) STEP()
  }
  for (u64 steps = (u64)p->k % TURN; steps > 0; --steps) STEP()
  const i32 accumulate = p->accumulate;
  UNROLLED for (int r = 0; r < rows; ++r, c += c_row) {
    UNROLLED for (int v = 0; v < vectors; ++v) {
      if (accumulate) sums[r][v] += *(vector*)(c + v * W);
      *(vector*)(c + v * W) = sums[r][v];
    }
  }
}

#define FOR_ROWS(f, vectors) f(1, vectors) f(2, vectors) f(3, vectors) f(4, vectors) f(5, vectors) f(6, vectors)
#if VECTORS == 4
#define FOR_PIECES(f) FOR_ROWS(f, 1) FOR_ROWS(f, 2) FOR_ROWS(f, 3) FOR_ROWS(f, 4)
#else
#define FOR_PIECES(f) FOR_ROWS(f, 1) FOR_ROWS(f, 2)
#endif
#define DEFINE_ONE(name, rows, vectors, has_tables)                                                     \
  SLOW void name##_##rows##_##vectors(const struct piece* p, i64 count) {                               \
    for (i64 i = 0; i < (rows == ROWS ? count : 1); ++i) multiply(rows, vectors, has_tables, p, i * ROWS); \
  }
#define DEFINE_PIECE(rows, vectors) DEFINE_ONE(multiply, rows, vectors, 0) DEFINE_ONE(look_up, rows, vectors, 1)
#define LIST_PIECE(rows, vectors) {multiply_##rows##_##vectors, look_up_##rows##_##vectors},
FOR_PIECES(DEFINE_PIECE)
static void (*const pieces[][2])(const struct piece*, i64) = {FOR_PIECES(LIST_PIECE)};

/* Whole strips may come several at a time, one below the other. */
INLINE void multiply_pieces(i64 rows, i64 columns, const struct piece* p, i64 count) {
  pieces[(u64)(min(columns, PANEL) - 1) / W * ROWS + rows - 1][p->a.rows != 0](p, count);
}

/* The last two strips share their rows, since a thin strip waits for its own sums. */
INLINE i64 strip_rows(i64 left) { return left > ROWS && left < 2 * ROWS ? (left + 1) / 2 : min(left, ROWS); }

#define ZIP(half, i) ((half) * (W / 2) + (i) / 2 + (i) % 2 * W)
/* The same within each 128 bits, where shuffles are cheap. */
#define QUAD (16 / (int)sizeof(real))
#define ZIP_QUADS(half, i) ((i) / QUAD * QUAD + (half) * (QUAD / 2) + (i) % QUAD / 2 + (i) % 2 * W)
#define SWAP_QUADS(half, i) ((i) % QUAD + (half) * QUAD + (i) / QUAD * W)

/* Copies up to W x W elements, turning rows into columns. */
INLINE void transpose(real* to, const real* from, i64 from_row, i64 rows, i64 columns) {
  vector x[W], y[W];
  const lanes m = first(columns);
  UNROLLED for (int r = 0; r < W; ++r) x[r] = JOIN(load_, REAL)(from + r * from_row, r < rows ? m : 0);
#if AVX2 && !AVX512
  UNROLLED for (int r = 0; r < QUAD; ++r) {
    y[r] = SHUFFLE(MASK, x[r], x[r + QUAD], EACH(SWAP_QUADS, 0));
    y[r + QUAD] = SHUFFLE(MASK, x[r], x[r + QUAD], EACH(SWAP_QUADS, 1));
  }
  UNROLLED for (int step = 1; step < QUAD; step *= 2) {
    UNROLLED for (int r = 0; r < W / 2; ++r) {
      const int source = r / (QUAD / 2) * QUAD + r % (QUAD / 2);
      x[2 * r] = SHUFFLE(MASK, y[source], y[source + QUAD / 2], EACH(ZIP_QUADS, 0));
      x[2 * r + 1] = SHUFFLE(MASK, y[source], y[source + QUAD / 2], EACH(ZIP_QUADS, 1));
    }
    UNROLLED for (int r = 0; r < W; ++r) y[r] = x[r];
  }
#else
  UNROLLED for (int step = 1; step < W; step *= 2) {
    UNROLLED for (int r = 0; r < W / 2; ++r) {
      y[2 * r] = SHUFFLE(MASK, x[r], x[r + W / 2], EACH(ZIP, 0));
      y[2 * r + 1] = SHUFFLE(MASK, x[r], x[r + W / 2], EACH(ZIP, 1));
    }
    UNROLLED for (int r = 0; r < W; ++r) x[r] = y[r];
  }
#endif
  UNROLLED for (int r = 0; r < W; ++r) *(vector*)(to + r * PANEL) = x[r];
}

/* Where column j starts in a packed block. The gap keeps the panels in different cache sets. */
INLINE i64 packed_column(i64 j) { return (u64)j / PANEL * (DEPTH * PANEL + LINE) + (u64)j % PANEL; }

/* Copies k x n elements into panels, padded with zeros to whole vectors. */
SLOW void pack_block(real* to, i64 k, i64 n, struct matrix b) {
  if (b.column == 1) {
    for (i64 p = 0; p < k; ++p, to += PANEL, b.start += b.row) {
      i64 j = 0;
      for (; j + PANEL <= n; j += PANEL) {
        UNROLLED for (int v = 0; v < PANEL; v += W) *(vector*)(to + packed_column(j) + v) = *(vector*)(b.start + j + v);
      }
      for (; j < n; j += W) *(vector*)(to + packed_column(j)) = JOIN(load_, REAL)(b.start + j, first(n - j));
    }
  } else if (b.row == 1) {
    for (i64 j = 0; j < n; j += W, b.start += W * b.column) {
      i64 p = 0;
      for (; n - j >= W && p + W <= k; p += W) {
        UNROLLED for (int r = W; r < 2 * W; ++r) __builtin_prefetch(b.start + r * b.column + p, 0, 2);
        transpose(to + packed_column(j) + p * PANEL, b.start + p, b.column, W, W);
      }
      for (; p < k; p += W) transpose(to + packed_column(j) + p * PANEL, b.start + p, b.column, n - j, k - p);
    }
  } else {
    for (i64 p = 0; p < k; ++p) {
      for (i64 j = 0; j < (n + W - 1) / W * W; ++j) {
        to[packed_column(j) + p * PANEL] = j < n ? b.start[p * b.row + j * b.column] : 0;
      }
    }
  }
}

/* Copies ROWS to BAND rows of a matrix whose columns are contiguous, each strip to a place of its own. The last strip
 * is always whole, so it may repeat rows of the one before. */
#define STRIP (DEPTH * ROWS + LINE)
SLOW void pack_band(real* to, i64 m, i64 k, struct matrix a) {
  typedef real eight __attribute__((vector_size(8 * sizeof(real)), aligned(sizeof(real))));
  for (i64 p = 0; p < k; ++p, to += ROWS, a.start += a.column) {
    UNROLLED for (int i = 0; i < BAND; i += ROWS) {
      if (i + 8 <= m) {
        *(eight*)(to + i / ROWS * STRIP) = *(const eight*)(a.start + i); /* the next step overwrites the extra two */
      } else if (i < m) {
        __builtin_memcpy(to + i / ROWS * STRIP, a.start + min(i, m - ROWS), ROWS * sizeof(real));
      }
    }
  }
}

/* Deals out regions to pieces, a run or a part of one to each. */
struct cursor {
  const struct region* region;
  const char* run;
  i64 runs, at, step, turns;
};

SLOW void enter(struct cursor* c, const struct region* region) {
  while (region->start && region->runs == 0) ++region;
  const i64 parts = max(1, (region->length + c->turns * 64 - 1) / (c->turns * 64));
  *c = (struct cursor){region, region->start, region->runs, 0, region->length / (parts * c->turns) + 1, c->turns};
}

INLINE struct stream deal(struct cursor* c, struct stream otherwise) {
  if (c->runs == 0) return otherwise;
  const struct stream dealt = {c->run + c->at, c->step};
  if ((c->at += c->step * c->turns) < c->region->length) return dealt;
  c->at = 0, c->run += c->region->stride;
  if (--c->runs == 0) enter(c, c->region + 1);
  return dealt;
}

INLINE struct region region_of(struct matrix x, i64 rows, i64 columns) {
  if (x.column == 1) return (struct region){x.start, rows, x.row * sizeof(real), columns * sizeof(real)};
  return (struct region){x.start, columns, x.column * sizeof(real), rows * sizeof(real)};
}

/* What a strip's piece with this number fetches of the rows from `next` on: one row, or a line of each of a quarter of
 * the columns. */
INLINE struct stream stream_of_rows(struct matrix next, i64 k, u64 number) {
  if (next.column == 1) return (struct stream){(const char*)from(next, min(number, ROWS - 1), 0).start, TURN * sizeof(real)};
  const i64 row = min(number / TURN * LINE, BAND - 1);
  return (struct stream){(const char*)from(next, row, number % TURN * (k / TURN)).start, next.column * sizeof(real)};
}

/* For a b that is small, or that few rows share: each of its panels meets a band of strips in one call. */
SLOW void multiply_by_panels(i64 m, i64 n, struct piece whole, i64 panel_distance) {
  struct piece p = whole;
  for (i64 top = 0, end; top < m; top = end) {
    end = m - top < BAND + 3 * ROWS ? m : top + BAND;
    p.b = whole.b;
    p.c_ahead = min(BAND, m - end) * whole.c_row;
    for (i64 j = 0; j < n; j += PANEL, p.b += panel_distance) {
      for (i64 i = top, rows, count; i < end; i += rows * count) {
        rows = strip_rows(end - i);
        count = max(1, (u64)(end - i) / ROWS - ((u64)(end - i) % ROWS != 0));
        p.a = from(whole.a, i, 0);
        p.c = whole.c + i * whole.c_row + j;
        multiply_pieces(rows, n - j, &p, count);
      }
    }
  }
}

/* For a row or two of a, when the time goes to reading b: along its rows, four at a time. */
SLOW void multiply_by_rows(i64 m, i64 n, struct piece p, real* sums) {
  for (i64 j = 0; j < m * n; j += W) *(vector*)(sums + j) = (vector){0};
#define ADD_ROWS(count)                                                                                        \
  for (i64 i = 0; i < m; ++i) {                                                                                \
    vector left[count];                                                                                        \
    UNROLLED for (int r = 0; r < count; ++r) left[r] = JOIN(splat_, REAL)(*from(p.a, i, k + r).start);         \
    for (i64 j = 0; j < n; j += W) {                                                                           \
      vector sum = *(vector*)(sums + i * n + j);                                                               \
      UNROLLED for (int r = 0; r < count; ++r) {                                                               \
        __builtin_prefetch(p.b + (k + r + count) * p.b_row + j, 0, 2);                                         \
        sum += left[r] * *(const vector*)(p.b + (k + r) * p.b_row + j);                                        \
      }                                                                                                        \
      *(vector*)(sums + i * n + j) = sum;                                                                      \
    }                                                                                                          \
  }
  i64 k = 0;
  for (; k + 4 <= p.k; k += 4) ADD_ROWS(4)
  for (; k < p.k; ++k) ADD_ROWS(1)
  for (i64 i = 0; i < m; ++i, sums += n, p.c += p.c_row) {
    for (i64 j = 0; j < n; j += W) *(vector*)(p.c + j) = p.accumulate ? *(vector*)(sums + j) + *(vector*)(p.c + j) : *(vector*)(sums + j);
  }
}

/* `next` is the block of b that will be packed after this one. It is fetched first, and then the two lists of wants. */
SLOW void multiply_block(i64 m, i64 n, struct piece whole, struct matrix next, struct cursor* wanted, real* band) {
  const i64 panels = (n + PANEL - 1) / PANEL;
  const int packs = whole.a.row == 1 && whole.a.column > 2 * BAND && panels > 2;
  const struct region regions[2] = {region_of(next, whole.k, n)};
  struct cursor coming = {.turns = wanted->turns};
  if (next.start && whole.k * n * (i64)sizeof(real) > 16384) enter(&coming, regions);
  struct piece p = whole;
  for (i64 top = 0; top < m; top += BAND) {
    const i64 height = min(BAND, m - top);
    const int is_packed = packs && height >= ROWS;
    if (is_packed) pack_band(band, height, p.k, from(whole.a, top, 0));
    for (i64 i = 0, rows, number = 0; i < height; i += rows) {
      rows = is_packed ? min(ROWS, height - i) : strip_rows(height - i);
      p.a = is_packed ? (struct matrix){band + i / ROWS * STRIP + ROWS - rows, 1, ROWS} : from(whole.a, top + i, 0);
      const struct matrix next_a = from(whole.a, top + (is_packed ? BAND : i + rows), 0);
      if (!is_packed) number = 0;
      for (i64 j = 0; j < n; j += PANEL, ++number) {
        p.next_a = number < (is_packed ? TURN * (BAND / LINE + 1) : ROWS) ? stream_of_rows(next_a, p.k, number) : whole.next_a;
        p.b = whole.b + packed_column(j);
        p.c = whole.c + (top + i) * whole.c_row + j;
        p.fetched = deal(coming.runs > 0 ? &coming : &wanted[0], whole.fetched);
        p.claimed = deal(&wanted[1], whole.claimed);
        multiply_pieces(rows, n - j, &p, 1);
      }
    }
  }
}

/* The distance between the matrix's runs as BLAS takes it, or 0 if BLAS cannot read the matrix. */
INLINE int leading(struct matrix x, i64 rows, i64 columns) {
  const i64 distance = x.column == 1 ? x.row : x.row == 1 ? x.column : 0;
  return distance >= (x.column == 1 ? columns : rows) && distance == (int)distance ? distance : 0;
}

/* A matrix unit works on pieces of 32 x 32, and takes a microsecond to start. */
INLINE int multiply_by_blas(i64 m, i64 n, i64 k, struct matrix a, struct matrix b, real* c, i64 c_row, i32 accumulate,
                            const struct context* context) {
  enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };
  if (!context->JOIN(gemm_, REAL) || min(m, n) < 16 || m * n * k < 1 << 17) return 0;
  if (!leading(a, m, k) || !leading(b, k, n)) return 0;
  context->JOIN(gemm_, REAL)(ROW_MAJOR, a.column == 1 ? AS_IS : TRANSPOSED, b.column == 1 ? AS_IS : TRANSPOSED, m, n, k,
                             1, a.start, leading(a, m, k), b.start, leading(b, k, n), accumulate != 0, c, c_row);
  return 1;
}

__attribute__((visibility("default"))) void NAME(i64 m, i64 n, i64 k, const struct operand* left,
                                                 const struct operand* right, real* c, i64 c_row, i32 accumulate,
                                                 const struct wants* wants, const struct context* context) {
  const struct matrix a = {left->start, left->row, left->column, left->rows, left->columns};
  const struct matrix b = {right->start, right->row, n == 1 ? 1 : right->column};
  const i64 b_row = b.row;
  if (multiply_by_blas(m, n, k, a, b, c, c_row, accumulate, context)) return;
  real* const workspace = context->workspace;
  const struct stream idle = {(const char*)workspace, 0};
  const i64 turns = max(1, min(k, DEPTH) / TURN);
  struct cursor wanted[2] = {{.turns = turns}, {.turns = turns}};
  if (wants && wants->to_read->start) enter(&wanted[0], wants->to_read);
  if (wants && wants->to_write->start) enter(&wanted[1], wants->to_write);
  /* Rows a multiple of 1 KiB apart crowd into few cache sets. */
  const int is_crowded = b_row * sizeof(real) % 1024 == 0;
  const int is_small = k * n * (i64)sizeof(real) <= 16384 && k <= 96;
  const int in_place = b.column == 1 && n % W == 0 &&
                       (m <= (is_crowded ? ROWS : 5 * ROWS) || b_row <= PANEL || (is_small && !is_crowded));
  const i64 widest = min(BLOCK, BLOCK_BYTES / sizeof(real) / min(k, DEPTH) / PANEL * PANEL);
  const i64 blocks = (n + widest - 1) / widest, width = (n + blocks * PANEL - 1) / (blocks * PANEL) * PANEL;
  for (i64 p = 0; p < k; p += DEPTH) {
    struct piece whole = {min(DEPTH, k - p), from(a, 0, p), b.start + p * b_row, b_row, c, c_row, accumulate || p > 0,
                          idle, idle, idle};
    if (m <= 2 && b.column == 1 && n % W == 0 && n > 4 * PANEL && n <= DEPTH * PANEL && !a.rows) {
      multiply_by_rows(m, n, whole, workspace);
      continue;
    }
    if (in_place) {
      multiply_by_panels(m, n, whole, PANEL);
      continue;
    }
    whole.b = workspace;
    whole.b_row = PANEL;
    for (i64 j = 0; j < n; j += width, whole.c += width) {
      pack_block(workspace, whole.k, min(width, n - j), from(b, p, j));
      if (is_small && wanted[0].runs == 0) {
        multiply_by_panels(m, min(width, n - j), whole, packed_column(PANEL));
        continue;
      }
      const struct matrix below = p + whole.k < k || (wants && wants->goes_on) ? from(b, p + whole.k, 0) : (struct matrix){0};
      const struct matrix next = j + width < n ? from(b, p, j + width) : below;
      multiply_block(m, min(width, n - j), whole, next, wanted, workspace + packed_column(BLOCK));
    }
  }
}

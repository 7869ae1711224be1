/* Rotary embeddings and key-value caches. */

/* `walk` leads from a row to its angles. An element's partner is `distance` away. */
kernel void rotary(int count, constant int4 *walk, int depth, int width, int distance,
                   global const T *x, global const T *cosines, global const T *sines,
                   global T *result) {
    int i = get_global_id(0);
    if (i >= count) {
        return;
    }
    int k = i % depth;
    if (k >= width) {
        result[i] = x[i];
        return;
    }
    int angle = locate(walk, i / depth).x + k;
    T turned = k / distance % 2 ? x[i - distance] : -x[i + distance];
    result[i] = x[i] * cosines[angle] + turned * sines[angle];
}

#ifndef DOUBLE

/* Lengths and starts. `form` has the bytes of each, and 0 if all batches share one, else 1. */
long position_of(global const int *positions, int2 form, int batch) {
    int at = batch * form.y;
    return form.x == 8 ? ((global const long *)positions)[at] : positions[at];
}

/* One work-item copies the lengths, or makes them all -1 if one is bad, so that nothing is written
 * then. */
kernel void check_lengths(int count, int batches, int room, int2 form, global const int *lengths,
                          global int *checked, volatile global int *fault, int node) {
    if (get_global_id(0) >= count) {
        return;
    }
    bool fit = true;
    for (int batch = 0; batch < batches && fit; batch++) {
        long length = position_of(lengths, form, batch);
        fit = length >= 0 && length <= room;
        if (!fit) {
            report(fault, node, length);
        }
    }
    for (int batch = 0; batch < batches; batch++) {
        checked[batch] = fit ? position_of(lengths, form, batch) : -1;
    }
}

/* `walk` leads to each element's place in the cache if that were empty, and to its batch. */
kernel void write_rows(int count, constant int4 *walk, int stride, int room, int2 form,
                       global const int *lengths, int row_type, global const uchar *rows,
                       int cache_type, global uchar *cache, volatile global int *fault, int node) {
    int i = get_global_id(0);
    if (i >= count) {
        return;
    }
    int3 at = locate(walk, i);
    long length = position_of(lengths, form, at.y);
    if (length < 0 || length > room) {
        if (i == 0) {
            report(fault, node, length);
        }
        return;
    }
    int place = at.x + (int)length * stride;
    if (cache_type == TYPE_FLOAT32) {
        ((global uint *)cache)[place] = ((global const uint *)rows)[i];
    } else if (cache_type == row_type) {
        ((global ushort *)cache)[place] = ((global const ushort *)rows)[i];
    } else if (cache_type == TYPE_FLOAT16) {
        vstore_half_rte(((global const float *)rows)[i], place, (global half *)cache);
    } else {
        ((global ushort *)cache)[place] = to_bfloat16(((global const float *)rows)[i]);
    }
}

enum { NO_MASK, BOOLEAN_MASK, ADDED_MASK };

/* The sizes of CacheAttention. `reach` is that of the mask, or else the capacity. */
typedef struct {
    int queries, depth, width, capacity, reach, cache_type, causal, window, masking;
} Attention;

float dot_with_key(global const float *query, int row, global const uchar *keys, int key,
                   constant Attention *a) {
    if (a->depth % 8) {
        float sum = 0;
        for (int k = 0; k < a->depth; k++) {
            sum += query[row * a->depth + k] * load_stored(keys, a->cache_type, key * a->depth + k);
        }
        return sum;
    }
    int eights = a->depth / 8;
    float8 sums = 0;
    for (int k = 0; k < eights; k++) {
        sums += ((global const float8 *)query)[row * eights + k] *
                load_eight_stored(keys, a->cache_type, key * eights + k);
    }
    return sum_of_eight(sums);
}

/* A work-group for each query, with an online softmax over the keys that it can see. In each round
 * a work-item scores one key, and then adds the round's values into its own columns of the result.
 *
 * `walk` leads from a query to its batch, its first key and its row of the mask. */
kernel void attend(constant Attention *a, constant int4 *walk, float scale, float cap,
                   global const float *query, global const uchar *keys, global const uchar *values,
                   int2 length_form, global const int *lengths, int2 start_form,
                   global const int *starts, global const uchar *mask, global float *result) {
    local float scores[MOST_ITEMS], weights[MOST_ITEMS];
    int row = get_group_id(0), item = get_local_id(0), items = get_local_size(0);
    int3 at = locate(walk, row);
    int length = clamp(position_of(lengths, length_form, at.x), 0L, (long)a->capacity);
    int position = length - a->queries + row % a->queries;
    int first = clamp(position_of(starts, start_form, at.x), 0L, (long)a->capacity);
    if (a->window && position >= a->window) {
        first = max(first, position - a->window + 1);
    }
    int end = min(a->causal ? position + 1 : length, a->reach);

    result += row * a->width;
    for (int column = item; column < a->width; column += items) {
        result[column] = 0;
    }
    float most = -INFINITY, total = 0;
    for (int front = first; front < end; front += items) {
        int key = front + item, present = min(items, end - front);
        float score = -INFINITY;
        if (key < end && (a->masking != BOOLEAN_MASK || mask[at.z + key])) {
            score = scale * dot_with_key(query, row, keys, at.y + key, a);
            score = cap > 0 ? cap * tanh(score / cap) : score;
            score += a->masking == ADDED_MASK ? ((global const float *)mask)[at.z + key] : 0;
        }
        scores[item] = score;
        barrier(CLK_LOCAL_MEM_FENCE);

        float before = most;
        for (int j = 0; j < present; j++) {
            most = combine(OP_MAXIMUM, most, scores[j]);
        }
        float shift = most == -INFINITY ? 0 : most, decay = exp(before - shift);
        weights[item] = exp(score - shift);
        barrier(CLK_LOCAL_MEM_FENCE);

        float added = 0;
        for (int j = 0; j < present; j++) {
            added += weights[j];
        }
        total = total * decay + added;
        for (int column = item; column < a->width; column += items) {
            float sum = 0;
            int place = (at.y + front) * a->width + column;
            for (int j = 0; j < present; j++, place += a->width) {
                sum += weights[j] * load_stored(values, a->cache_type, place);
            }
            result[column] = result[column] * decay + sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int column = item; column < a->width; column += items) {
        result[column] = total == 0 ? 0 : result[column] / total;
    }
}

#endif

"""The saddle function's derivatives in terms of the moments, written by tools/derive_expansions.py."""

from itercast.compiled import inner
from itercast.compiled.lanes import Lanes, Rows

ORDERS = ((0, 1, 1), (0, 1, 2), (0, 2, 2), (0, 2, 3), (0, 2, 4), (0, 3, 3), (0, 3, 4), (0, 4, 4), (1, 0, 1), (1, 0, 2), (1, 1, 1), (1, 1, 2), (1, 1, 3), (1, 1, 4), (1, 2, 2), (1, 2, 3), (1, 2, 4), (1, 3, 3), (1, 3, 4), (1, 4, 4), (2, 0, 2), (2, 0, 3), (2, 0, 4), (2, 1, 2), (2, 1, 3), (2, 1, 4), (2, 2, 2), (2, 2, 3), (2, 2, 4), (2, 3, 3), (2, 3, 4), (2, 4, 4), (3, 0, 3), (3, 0, 4), (3, 1, 3), (3, 1, 4), (3, 2, 3), (3, 2, 4), (3, 3, 4), (4, 0, 4), (4, 1, 4), (4, 2, 4))  # fmt: skip # noqa: E501


@inner
def expand(
    k0: Lanes,
    k1: Lanes,
    k2: Lanes,
    k3: Lanes,
    sigma2: Lanes,
    u: Lanes,
    ut: Lanes,
    M: Rows,
    hessian: Rows,
    covariance: Rows,
) -> None:
    """Fill the upper triangles' non-zero entries, given the moments M(a, b, k) that ORDERS lists."""
    M011 = M[0]
    M012 = M[1]
    M022 = M[2]
    M023 = M[3]
    M024 = M[4]
    M033 = M[5]
    M034 = M[6]
    M044 = M[7]
    M101 = M[8]
    M102 = M[9]
    M111 = M[10]
    M112 = M[11]
    M113 = M[12]
    M114 = M[13]
    M122 = M[14]
    M123 = M[15]
    M124 = M[16]
    M133 = M[17]
    M134 = M[18]
    M144 = M[19]
    M202 = M[20]
    M203 = M[21]
    M204 = M[22]
    M212 = M[23]
    M213 = M[24]
    M214 = M[25]
    M222 = M[26]
    M223 = M[27]
    M224 = M[28]
    M233 = M[29]
    M234 = M[30]
    M244 = M[31]
    M303 = M[32]
    M304 = M[33]
    M313 = M[34]
    M314 = M[35]
    M323 = M[36]
    M324 = M[37]
    M334 = M[38]
    M404 = M[39]
    M414 = M[40]
    M424 = M[41]
    x0 = k0**2
    x1 = 4 * x0
    x2 = k3**2
    x3 = sigma2 + x2
    x4 = 4 * M112
    x5 = k1**2
    x6 = ut + x5
    x7 = k2**2
    x8 = u + x7
    x9 = 8 * M112 * k3
    x10 = 8 * k0
    x11 = 4 * M111 * k0
    x12 = 2 * k0
    x13 = M212 * x12
    x14 = 2 * M111
    x15 = k0 * x14
    x16 = M122 * x12
    x17 = 2 * k0**3
    x18 = 6 * k0
    x19 = x18 * x6
    x20 = x18 * x8
    x21 = k1 * k2
    x22 = 6 * k0 * sigma2 + 6 * k0 * x2 + 12 * k3 * x21
    x23 = M212 * x0
    x24 = -x3
    x25 = -x6
    x26 = -x8
    x27 = M102 * x24 + M112 * x25 + M202 * x26 - x23
    x28 = M122 * x0
    x29 = M012 * x24 + M022 * x25 + M112 * x26 - x28
    x30 = M011**2
    x31 = 3 * x2
    x32 = sigma2 + x31
    x33 = 4 * x32
    x34 = M011 * M101
    x35 = 4 * x21
    x36 = k0 * k3
    x37 = 2 * k1
    x38 = M112 * x37
    x39 = M022 * x37
    x40 = M223 * x0
    x41 = 6 * k1
    x42 = x41 * x6
    x43 = x32 * x41
    x44 = 2 * k2
    x45 = 6 * k1 * u + 6 * k1 * x7 + 6 * x36 * x44
    x46 = M011 * x27
    x47 = M133 * x0
    x48 = M011 * x29
    x49 = M101**2
    x50 = M202 * x44
    x51 = M112 * x44
    x52 = M313 * x0
    x53 = 6 * k2
    x54 = x53 * x8
    x55 = x32 * x53
    x56 = 6 * k2 * ut + 6 * k2 * x5 + 6 * x36 * x37
    x57 = M101 * x27
    x58 = M101 * x29
    x59 = -M202
    x60 = -M112
    x61 = M113 * x24 + M123 * x25 + M213 * x26 - x40
    x62 = -M022
    x63 = k0**4
    x64 = 3 * x6**2
    x65 = 3 * x8**2
    x66 = 6 * x0
    x67 = x6 * x66
    x68 = x66 * x8
    x69 = 9 * k3**4 + 3 * sigma2**2 + 6 * sigma2 * x2
    x70 = 6 * sigma2 * ut + 6 * sigma2 * x5 + 6 * ut * x2 + 6 * x31 * x5
    x71 = 6 * sigma2 * u + 6 * sigma2 * x7 + 6 * u * x2 + 6 * x31 * x7
    x72 = 6 * sigma2 * x0 + 6 * u * ut + 6 * u * x5 + 6 * ut * x7 + 6 * x0 * x2 + 6 * x35 * x36 + 6 * x5 * x7
    x73 = 2 * x3
    x74 = 2 * x6
    x75 = 2 * x8
    covariance[0, 0] = -(M111**2) * x1 + 4 * M122 * x6 + 4 * M212 * x8 + M222 * x1 + x3 * x4
    covariance[0, 1] = -M011 * k1 * x11 + M122 * k1 * x10 + k2 * x9
    covariance[0, 2] = -M101 * k2 * x11 + M212 * k2 * x10 + k1 * x9
    covariance[0, 3] = M101 * x15 - x13
    covariance[0, 4] = M011 * x15 - x16
    covariance[0, 5] = M213 * x22 + M223 * x19 + M313 * x20 + M323 * x17 + x15 * x27
    covariance[0, 6] = M123 * x22 + M133 * x19 + M223 * x20 + M233 * x17 + x15 * x29
    covariance[1, 1] = M012 * x33 + 4 * M022 * (ut + 3 * x5) + 4 * x28 - 4 * x30 * x5 + x4 * x8
    covariance[1, 2] = 8 * M112 * (x21 + x36) - x34 * x35
    covariance[1, 3] = x34 * x37 - x38
    covariance[1, 4] = x30 * x37 - x39
    covariance[1, 5] = M113 * x43 + M123 * x42 + M213 * x45 + x37 * x46 + x40 * x41
    covariance[1, 6] = M023 * x43 + M033 * x42 + M123 * x45 + x37 * x48 + x41 * x47
    covariance[2, 2] = M102 * x33 + 4 * M202 * (u + 3 * x7) + 4 * x23 + x4 * x6 - 4 * x49 * x7
    covariance[2, 3] = x44 * x49 - x50
    covariance[2, 4] = x34 * x44 - x51
    covariance[2, 5] = M203 * x55 + M213 * x56 + M303 * x54 + x44 * x57 + x52 * x53
    covariance[2, 6] = M113 * x55 + M123 * x56 + M213 * x54 + x40 * x53 + x44 * x58
    covariance[3, 3] = -x49 - x59
    covariance[3, 4] = -x34 - x60
    covariance[3, 5] = M203 * x24 + M213 * x25 + M303 * x26 - x52 - x57
    covariance[3, 6] = -x58 + x61
    covariance[4, 4] = -x30 - x62
    covariance[4, 5] = -x46 + x61
    covariance[4, 6] = M023 * x24 + M033 * x25 + M123 * x26 - x47 - x48
    covariance[5, 5] = (
        M204 * x69
        + M214 * x70
        + M224 * x64
        + M304 * x71
        + M314 * x72
        + M324 * x67
        + M404 * x65
        + M414 * x68
        + M424 * x63
        - x27**2
    )
    covariance[5, 6] = (
        M114 * x69
        + M124 * x70
        + M134 * x64
        + M214 * x71
        + M224 * x72
        + M234 * x67
        + M314 * x65
        + M324 * x68
        + M334 * x63
        - x27 * x29
    )
    covariance[6, 6] = (
        M024 * x69
        + M034 * x70
        + M044 * x64
        + M124 * x71
        + M134 * x72
        + M144 * x67
        + M224 * x65
        + M234 * x68
        + M244 * x63
        - x29**2
    )
    hessian[0, 0] = x14
    hessian[0, 5] = x13
    hessian[0, 6] = x16
    hessian[1, 1] = 2 * M011
    hessian[1, 5] = x38
    hessian[1, 6] = x39
    hessian[2, 2] = 2 * M101
    hessian[2, 5] = x50
    hessian[2, 6] = x51
    hessian[3, 5] = x59
    hessian[3, 6] = x60
    hessian[4, 5] = x60
    hessian[4, 6] = x62
    hessian[5, 5] = M203 * x73 + M213 * x74 + M303 * x75 + 2 * x52
    hessian[5, 6] = M113 * x73 + M123 * x74 + M213 * x75 + 2 * x40
    hessian[6, 6] = M023 * x73 + M033 * x74 + M123 * x75 + 2 * x47

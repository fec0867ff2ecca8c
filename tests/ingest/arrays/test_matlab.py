import h5py
import numpy as np
import pytest
from scipy import io, sparse

import tensorthaw as tt

X = np.arange(24.0).reshape(2, 3, 4)


def save_v73(path, variables):
    """As MATLAB does: transposed, after a header of text."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for key, value in variables.items():
            if sparse.issparse(value):
                node = file.create_group(key)
                node.update(data=value.data, ir=value.indices.astype("u8"), jc=value.indptr.astype("u8"))
                node.attrs["MATLAB_sparse"] = value.shape[0]
            else:
                data = [[ord(it) for it in value]] if isinstance(value, str) else value
                node = file.create_dataset(key, data=np.atleast_2d(data).T, compression="gzip")
            node.attrs["MATLAB_class"] = np.bytes_("char" if isinstance(value, str) else "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.fixture(params=[io.savemat, save_v73])
def saved(request, tmp_path):
    def save(**variables):
        request.param(tmp_path / "x.mat", variables)
        return tmp_path / "x.mat"

    return save


def test_the_array_among_its_descriptions(saved):
    x = tt.open_tensor(saved(X=X, wavelengths=np.arange(4.0), note="hello", n=3.0))
    np.testing.assert_array_equal(x.load(), X)
    np.testing.assert_array_equal(x.gather([[1], [2, 0], [3]]), X[np.ix_([1], [2, 0], [3])])


def test_a_choice(saved):
    path = saved(X=X, Y=sparse.csc_array(X[1]), note="hello")
    with pytest.raises(tt.ConfigError, match="'X', 'Y'"):
        tt.open_tensor(path)
    np.testing.assert_array_equal(tt.open_tensor(path, variable="Y").load().todense(), X[1])
    with pytest.raises(tt.DataError, match="is a MATLAB char"):
        tt.open_tensor(path, variable="note")


def test_amino_acids(shared):
    x = tt.open_tensor(shared / "amino.mat", variable="X")
    np.testing.assert_array_equal(x.load(), np.load(shared / "amino.npy"))


def test_a_struct_may_be_the_tensor(tmp_path):
    io.savemat(tmp_path / "x.mat", {"X": {"data": X}, "Y": np.ones((2, 3))})
    with pytest.raises(tt.ConfigError, match="'X', 'Y'"):
        tt.open_tensor(tmp_path / "x.mat")
    io.savemat(tmp_path / "x.mat", {"X": {"data": X}})
    with pytest.raises(tt.DataError, match="'X' is a MATLAB struct"):
        tt.open_tensor(tmp_path / "x.mat")
